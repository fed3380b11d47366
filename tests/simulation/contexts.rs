//! `pin: context`: callers ask any member to add one to a key's counter. The handler reads, may
//! pause for longer than its fence lasts, and writes whatever has happened meanwhile.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use http::HeaderValue;
use picket::clock::Moment;
use picket::config::Concurrency;
use picket::fence::Fence;
use picket::sidecar::work::{Admitted, Ask, Limit, Running};

use super::Flaw;
use super::resource::Access;
use super::sidecar::{Sender, Sidecar};
use super::tasks::{Host, sleep, spawn, world};
use super::wire::{Answer, call, exchange, lag, mishap};
use crate::world::{RENEW, TTL};

#[derive(Default)]
pub struct Service {
    /// By member.
    pub sidecars: RefCell<Vec<Rc<Sidecar>>>,
    /// By member and key.
    newest_contexts: RefCell<BTreeMap<(usize, u8), HeaderValue>>,
}

impl Service {
    /// One caller's request, which follows the key from member to member.
    pub async fn increment(self: Rc<Self>, mut member: usize, key: u8) {
        let mut known_fence = None;
        loop {
            let sidecar = self.sidecars.borrow()[member].clone();
            let (forward, forwarded) = tokio::sync::oneshot::channel();
            let (service, here) = (self.clone(), sidecar.clone());
            let serve = async move {
                match admit(&here, key, known_fence).await {
                    Some(Admitted::Here { running, .. }) => service.run(here, running, key).await,
                    Some(Admitted::Elsewhere { peer, fence }) => {
                        let owner = peer.token.0.strip_prefix("token-").unwrap().parse().unwrap();
                        forward.send((owner, fence)).unwrap();
                        Answer::Refused
                    }
                    None => Answer::Refused,
                }
            };
            sidecar.call(serve).await;
            let Ok((owner, fence)) = forwarded.await else { return };
            if Some(fence) <= known_fence {
                let circle = format!("member {member} sent a request round in a circle");
                return world(|world| world.violate(circle));
            }
            (member, known_fence) = (owner, Some(fence));
            lag(8, RENEW).await;
        }
    }

    async fn run(self: Rc<Self>, sidecar: Rc<Sidecar>, running: Running, key: u8) -> Answer {
        let invocation = running.invocation();
        let sender = Sender::new(Some(invocation.context()));
        let (job, budget) = (sender.job.clone(), sidecar.member.config.leases[0].budget);
        job.fence.set(Some(invocation.tenure.fence));
        job.ends.set(Some(Moment::now() + budget.operation));
        self.newest_contexts.borrow_mut().insert((sidecar.index, key), invocation.context());
        let handle = || call(Host::Outside, self.handle(sidecar, sender, key));
        let mut running = Some(running);
        let kept = running.take_if(|_| Flaw::AnswersDoNotEndContexts.is_in());
        let answer = exchange(running, handle).await;
        job.ends.set(Some(Moment::now()));
        if kept.is_some() {
            sleep(TTL).await;
        }
        answer
    }

    async fn handle(self: Rc<Self>, sidecar: Rc<Sidecar>, mut sender: Sender, key: u8) -> Answer {
        if mishap(8) {
            sidecar.send(&Sender::new(None), Access { key, write: None }).await;
        }
        let Answer::Served(count) = sidecar.send(&sender, Access { key, write: None }).await else {
            return Answer::Served(0);
        };
        let write = async move {
            lag(5, TTL * 2).await;
            if Flaw::HandlersShareTheNewestContext.is_in() {
                sender.context = self.newest_contexts.borrow().get(&(sidecar.index, key)).cloned();
            }
            sidecar.send(&sender, Access { key, write: Some(count + 1) }).await;
        };
        // Some handlers answer first, and write in the background.
        if mishap(8) {
            spawn(write)
        } else {
            write.await
        }
        Answer::Served(count)
    }
}

async fn admit(sidecar: &Sidecar, key: u8, known_fence: Option<Fence>) -> Option<Admitted> {
    let is_flawed = Flaw::KeysTakeNoTurns.is_in();
    let limit = &Limit::new(if is_flawed { Concurrency::Unbounded } else { Concurrency::PerKey });
    let key = key.to_string();
    let ask = Ask { key: key.as_bytes(), limit, tenant: None, known_fence };
    sidecar.member.admission(0).unwrap().admit(&ask).await.ok()
}
