//! The real gate's stamps, shards, tickets, lock file and follower, in front of the resource.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use http::HeaderMap;
use picket::config::Config;
use picket::gate::announce::Announcement;
use picket::gate::follow::{Follower, Lookups};
use picket::gate::lock::Lock;
use picket::gate::shard::Shard;
use picket::gate::stamp::{Stamp, Stamps};
use picket::http::Code;

use super::Flaw;
use super::gate_store::GateStore;
use super::resource::{Access, MAX_REQUEST_TIME, Resource};
use super::tasks::{Host, world};
use super::wire::{Answer, call, exchange, lag};

pub struct Gate {
    pub resource: RefCell<Resource>,
    pub stale_requests: Cell<u64>,
    config: Rc<Config>,
    stamps: Stamps,
    lock_file: PathBuf,
    process: RefCell<Option<Process>>,
}

struct Process {
    lock: Lock,
    shards: Arc<[Arc<Shard>]>,
    lookups: Lookups,
}

impl Gate {
    pub fn start(config: Rc<Config>) -> Rc<Self> {
        let gate = Self {
            resource: RefCell::default(),
            stale_requests: Cell::new(0),
            stamps: Stamps::new(&config, &config.leases[0]),
            lock_file: config.state_dir.join("gate.lock"),
            process: RefCell::default(),
            config,
        };
        Host::Gate.enter(|| gate.start_process());
        Rc::new(gate)
    }

    fn start_process(&self) {
        let (config, resource) = (&self.config, &self.config.resources[0]);
        let count = config.leases[0].shards;
        let lock = Lock::take(&self.lock_file, count, MAX_REQUEST_TIME).unwrap();
        let shard = |index| Arc::new(Shard::new(index, lock.slot(index), MAX_REQUEST_TIME));
        let shards: Arc<[_]> = (0..count).map(shard).collect();
        let announcement = Announcement::new(config, resource, lock.id(), None);
        let (mut follower, lookups) =
            Follower::new(config, resource, Arc::new(GateStore), shards.clone(), announcement);
        Host::Gate.spawn(async move {
            let fault = follower.run().await;
            world(|world| world.violate(format!("the gate ended: {fault}")));
        });
        self.process.replace(Some(Process { lock, shards, lookups }));
    }

    pub fn crash_and_restart(&self) {
        // A process that is killed runs no destructor, so what those write must not count.
        let left = fs::read(&self.lock_file).unwrap();
        Host::Gate.kill();
        let Process { lock, .. } = self.process.take().unwrap();
        if Flaw::GateForgetsWritesInACrash.is_in() {
            lock.leave_quiet().unwrap();
        } else {
            drop(lock);
            fs::write(&self.lock_file, left).unwrap();
        }
        Host::Gate.enter(|| self.start_process());
    }

    /// What the gate will make of these headers.
    pub fn stamp_in(&self, headers: &mut HeaderMap) -> Option<Stamp> {
        self.stamps.read(headers).expect("a sidecar's stamp is well formed")
    }

    pub async fn serve(self: Rc<Self>, stamp: Stamp, access: Access) -> Answer {
        let Stamp { shard, fence, .. } = stamp;
        let (marked, lookups) = {
            let process = self.process.borrow();
            let Process { shards, lookups, .. } = process.as_ref().unwrap();
            (shards[shard as usize].clone(), lookups.clone())
        };
        let is_write = access.write.is_some() && !Flaw::GateDoesNotDrain.is_in();
        let ticket = match marked.admit(fence, is_write, &lookups).await {
            Ok(ticket) => Some(ticket),
            Err(_) if Flaw::NobodyEnforcesFences.is_in() => None,
            Err(refusal) => {
                self.stale_requests.update(|it| it + u64::from(refusal.code == Code::StaleFence));
                return Answer::Refused;
            }
        };
        let apply = async move {
            lag(4, MAX_REQUEST_TIME).await;
            Answer::Served(self.resource.borrow_mut().serve(shard, fence, access))
        };
        exchange(ticket, || call(Host::Outside, apply)).await
    }
}
