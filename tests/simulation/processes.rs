//! `pin: process`: in each pod an application adds one to a counter, round after round. It knows
//! nothing of leases, so it sends a refused write again, with the value that it read long before.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use picket::clock::Moment;
use picket::http::Client;
use picket::sidecar::work::Rejoiner;

use super::resource::Access;
use super::sidecar::{Sender, Sidecar};
use super::tasks::sleep;
use super::wire::{Answer, lag, mishap, up_to};
use super::{Flaw, ms};
use crate::world::{RENEW, TTL};

pub struct Pod {
    /// It may be restarted while the application runs on.
    pub sidecar: RefCell<Rc<Sidecar>>,
    pub state_dir: PathBuf,
}

impl Pod {
    fn sidecar(&self) -> Rc<Sidecar> {
        self.sidecar.borrow().clone()
    }

    /// The application keeps nothing between rounds, and rejoins at the top of each.
    pub async fn rejoin_each_round(self: Rc<Self>) {
        while self.sidecar().is_alive() {
            if self.rejoin(Rejoiner::Application).await {
                self.round(&mut Sender::new(None)).await;
            }
        }
    }

    /// The application is restarted when its probe fails, and now and then for no reason. A start
    /// hook rejoins beside each new process, and ends that if it fails.
    pub async fn restart_with_a_hook(self: Rc<Self>) {
        while self.sidecar().is_alive() {
            let started = self.clock();
            let hook = async {
                lag(2, RENEW * 2).await;
                let started =
                    if Flaw::HookGivesItsOwnStart.is_in() { self.clock() } else { started };
                if self.rejoin(Rejoiner::Hook { started }).await {
                    while self.is_healthy() && !mishap(4) {
                        sleep(up_to(RENEW * 2)).await;
                    }
                }
            };
            let process = async {
                let mut sender = Sender::new(None);
                loop {
                    self.round(&mut sender).await;
                }
            };
            tokio::select! {
                biased;
                () = hook => sleep(ms(10) + up_to(RENEW)).await,
                () = process => {}
            }
        }
    }

    async fn round(&self, sender: &mut Sender) {
        if let Answer::Served(count) = self.send(sender, None).await {
            lag(5, TTL * 2).await;
            for _ in 0..4 {
                if self.send(sender, Some(count + 1)).await != Answer::Refused {
                    break;
                }
                if Flaw::ProcessRejoinsWithOldWork.is_in() {
                    self.rejoin(Rejoiner::Application).await;
                }
                lag(1, TTL).await;
            }
        }
        sleep(up_to(RENEW * 2)).await;
    }

    async fn send(&self, sender: &mut Sender, write: Option<u64>) -> Answer {
        let answer = self.sidecar().send(sender, Access { key: 0, write }).await;
        if !matches!(answer, Answer::Served(_)) {
            sender.client = Client::simulated();
        }
        answer
    }

    async fn rejoin(&self, by: Rejoiner) -> bool {
        let sidecar = self.sidecar();
        let process = sidecar.member.process(0).unwrap().clone();
        let rejoin =
            async move { process.rejoin(by).await.map_or(Answer::Refused, |()| Answer::Served(0)) };
        sidecar.call(rejoin).await == Answer::Served(0)
    }

    fn clock(&self) -> Moment {
        self.sidecar().host().enter(Moment::now)
    }

    fn is_healthy(&self) -> bool {
        let sidecar = self.sidecar();
        let process = sidecar.member.process(0).unwrap();
        sidecar.is_alive() && !sidecar.host().enter(|| process.awaits_rejoin())
    }
}
