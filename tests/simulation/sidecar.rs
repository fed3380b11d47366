//! The real sidecar without its ports and threads, joined to one of the world's members.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use http::{HeaderValue, Method};
use picket::clock::Moment;
use picket::config::{Config, Origin};
use picket::fence::Fence;
use picket::gate::stamp::Stamp;
use picket::http::{Body, Client, HalfClose, Server, headers};
use picket::ownership::Tenure;
use picket::ownership::protocol::Output;
use picket::ownership::report::Reporter;
use picket::sidecar::member::Member;
use picket::sidecar::outbound::Outbound;

use super::gate::Gate;
use super::resource::Access;
use super::tasks::{Host, world};
use super::wire::{Answer, call, exchange, lag};
use crate::world::TTL;

pub struct Sidecar {
    /// Among the world's members.
    pub index: usize,
    pub member: Arc<Member>,
    /// Requests of the application that it did not let out.
    pub blocked_requests: Cell<u64>,
    outbound: Arc<Outbound>,
    /// `None` once it has died.
    reporter: RefCell<Option<Reporter>>,
    gate: Rc<Gate>,
}

/// What the checks know of one invocation, or of one process between rejoins.
#[derive(Default)]
pub struct Job {
    /// The fence that it was admitted under, or first stamped with.
    pub fence: Cell<Option<Fence>>,
    /// On its sidecar's clock.
    pub ends: Cell<Option<Moment>>,
}

/// What a request of the application is known by.
#[derive(Clone)]
pub struct Sender {
    pub job: Rc<Job>,
    pub client: Client,
    pub context: Option<HeaderValue>,
}

impl Sender {
    pub fn new(context: Option<HeaderValue>) -> Self {
        Self { job: Rc::default(), client: Client::simulated(), context }
    }
}

impl Sidecar {
    pub fn start(index: usize, config: &Config, state_dir: &Path, gate: Rc<Gate>) -> Rc<Self> {
        let (host, server) = (Host::Member(index), Server::new(HalfClose::StillListening));
        let new_member = || Member::new(config.clone(), ().into(), Some(state_dir), &server);
        let member = Arc::new(host.enter(new_member).unwrap());
        member.contention.update_all(|facts| facts.app_is_up = true);
        member.processes().for_each(|process| host.spawn(process.clone().report_waits()));
        let ownership = member.ownership.clone();
        let reporter = RefCell::new(Some(Reporter::new(ownership.clone())));
        world(|world| world.members[index].news = Some(Vec::new()));
        host.spawn(async move {
            loop {
                ownership.refresh.notified().await;
                world(|world| {
                    world.members[index].protocol.iter_mut().for_each(|it| it.refresh());
                    world.poke(index);
                });
            }
        });
        let outbound = Outbound::new(member.clone(), server).unwrap();
        Rc::new(Self { index, member, blocked_requests: Cell::new(0), outbound, reporter, gate })
    }

    pub fn host(&self) -> Host {
        Host::Member(self.index)
    }

    pub fn is_alive(&self) -> bool {
        self.reporter.borrow().is_some()
    }

    /// Does for the data path what the driver does with the protocol's news.
    pub fn take_news(&self) {
        let mut reporter = self.reporter.borrow_mut();
        if world(|world| world.members[self.index].protocol.is_none()) {
            return reporter.take().map_or((), |_| self.host().kill());
        }
        for news in world(|world| world.members[self.index].news.replace(Vec::new())).unwrap() {
            if let Output::Gained { tenure, .. } = &news {
                self.host().spawn(follow_tenure(self.index, tenure.clone()));
            }
            self.host().enter(|| reporter.as_mut().unwrap().report(news));
        }
    }

    pub fn give_stance(&self) {
        let stance = self.member.ownership.leases[0].stance();
        world(|world| {
            if world.members[self.index].stance != stance {
                world.set_stance(self.index, stance);
            }
        });
    }

    pub async fn call(&self, serve: impl Future<Output = Answer> + 'static) -> Answer {
        if self.is_alive() { call(self.host(), serve).await } else { Answer::Refused }
    }

    /// A request of the application to the resource.
    pub async fn send(self: &Rc<Self>, sender: &Sender, access: Access) -> Answer {
        self.call(self.clone().send_out(sender.clone(), access)).await
    }

    async fn send_out(self: Rc<Self>, sender: Sender, access: Access) -> Answer {
        lag(16, TTL).await;
        let method = if access.write.is_some() { Method::PUT } else { Method::GET };
        let request = http::Request::builder().method(method).uri(format!("/{}", access.key));
        let mut request = request.body(Body::default()).unwrap();
        request.headers_mut().extend(sender.context.map(|context| (headers::CONTEXT, context)));
        let origin = Origin::new(false, &http::uri::Authority::from_static("counters"));
        let (target, _) = self.outbound.targets.find(&origin, &request).await.unwrap().unwrap();
        let Ok(permit) = self.outbound.check_and_stamp(target, &mut request, &sender.client).await
        else {
            self.blocked_requests.update(|count| count + 1);
            return Answer::Refused;
        };
        let Some(stamp) = self.gate.stamp_in(request.headers_mut()) else {
            let is_free = access.write.is_none() && sender.job.fence.get().is_none();
            assert!(is_free && self.member.process(0).is_none(), "a request left with no stamp");
            return Answer::Refused;
        };
        let gate = self.gate.clone();
        let send = || {
            self.check_leaving(&sender.job, &stamp);
            call(Host::Outside, async move {
                lag(8, TTL * 2).await;
                call(Host::Gate, gate.serve(stamp, access)).await
            })
        };
        exchange(permit, send).await
    }

    /// Holds a request that is leaving to promises 3 and 4.
    fn check_leaving(&self, job: &Job, &Stamp { shard, fence, .. }: &Stamp) {
        let has_ended = job.ends.get().is_some_and(|end| end <= Moment::now());
        let before = job.fence.replace(Some(fence)).unwrap_or(fence);
        world(|world| {
            let live = world.members[self.index].usable(shard, world.now).map(|it| it.fence);
            let fault = match () {
                _ if before != fence => format!("was laundered from fence {before}"),
                _ if live != Some(fence) => "left after its tenure had ended".into(),
                _ if has_ended => "left after its invocation had ended".into(),
                _ => return,
            };
            world.violate(format!("member {}'s request under fence {fence} {fault}", self.index));
        });
    }
}

async fn follow_tenure(member: usize, tenure: Arc<Tenure>) {
    tenure.closed().await;
    world(|world| world.poke(member));
    tenure.drained().await;
    world(|world| world.poke(member));
}
