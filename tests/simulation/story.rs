//! One seed's story: faults under traffic, and then calm, in which all must come right again.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use picket::config::{self, Config, Pin};
use picket::ownership::protocol::Settings;
use picket::store::{Change, Kind};

use super::contexts::Service;
use super::flaws::FLAW;
use super::gate::Gate;
use super::processes::Pod;
use super::resource::{Access, MAX_REQUEST_TIME};
use super::sidecar::Sidecar;
use super::tasks::{self, Host, now, world};
use super::{FAULTS_END, Flaw, ms};
use crate::world::{CLEANUP, LEASE, Link, RENEW, TTL, World, settings};

/// The default times allow for 14% either way.
const DRIFT_PPM: i64 = 100_000;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let yaml = format!(
        "
service: shop
leases:
  {LEASE}: {{ pin: context, budget: {{ operation: 10s, cleanup: {CLEANUP:?} }} }}
resources:
  counters:
    url: http://counters
    lease: {LEASE}
    route: /{{key}}
    key: path.key
    fence: gate
    max_request_time: {MAX_REQUEST_TIME:?}"
    );
    config::parse(&yaml, Path::new("")).unwrap()
});

#[derive(Clone, Copy, PartialEq, Eq)]
enum Application {
    PassesContexts,
    RejoinsEachRound,
    RestartsWithAHook,
}

pub struct Story {
    pub gate: Rc<Gate>,
    pub service: Rc<Service>,
    /// By member. Only an application that is pinned by process has any.
    pub pods: Vec<Rc<Pod>>,
    application: Application,
    keys: u8,
    config: Rc<Config>,
    settings: Settings,
}

#[derive(Debug, PartialEq)]
pub struct Ending {
    pub violation: Option<String>,
    pub writes: Vec<(Duration, Access)>,
    pub stale_requests: u64,
    pub blocked_requests: u64,
    /// Without the gate's own record, whose ids are random.
    pub store_log: Vec<Change>,
}

impl Story {
    pub fn tell(seed: u64, flaw: Option<Flaw>, trace: bool) -> Ending {
        // In memory, because the gate and the sidecars sync their files.
        let state_dir = tempfile::tempdir_in("/dev/shm").unwrap();
        FLAW.set(flaw);
        let mut story = Self::begin(seed, state_dir.path());
        world(|world| {
            world.trace = trace;
            flaw.inspect(|flaw| flaw.install(world));
        });
        story.join();
        story.join();
        while now() < FAULTS_END {
            if world(|world| world.random.u8(..6)) == 0 {
                story.strike();
            }
            story.work();
        }
        story.calm_down();
        story.end()
    }

    fn begin(seed: u64, state_dir: &Path) -> Self {
        let (application, shards) = match seed % 8 {
            6 => (Application::RejoinsEachRound, 1),
            7 => (Application::RestartsWithAHook, 1),
            kind => (Application::PassesContexts, [1, 1, 2, 3, 5, 8][kind as usize]),
        };
        world(|world| *world = World::new(seed, shards));
        let mut config = Config { state_dir: state_dir.into(), ..CONFIG.clone() };
        let (pin, keys) = match application {
            Application::PassesContexts => (Pin::Context, 3),
            _ => (Pin::Process, 1),
        };
        (config.leases[0].pin, config.leases[0].shards) = (pin, shards);
        let sql_leases = Vec::from_iter((world(|world| world.random.u8(..4)) == 0).then_some(0));
        let settings = Settings { sql_leases, leases: config.leases.clone(), ..settings(shards) };
        let config = Rc::new(config);
        let gate = Gate::start(config.clone());
        // A hook does not order a process after its predecessor's last write.
        gate.resource.borrow_mut().may_lose_updates = application == Application::RestartsWithAHook;
        Self { gate, service: Rc::default(), pods: Vec::new(), application, keys, config, settings }
    }

    pub fn sidecar(&self, member: usize) -> Rc<Sidecar> {
        self.service.sidecars.borrow()[member].clone()
    }

    pub fn join(&mut self) {
        let member = world(|world| {
            let member = world.join_with(self.settings.clone());
            world.members[member].drift = world.random.i64(-1..=1) * DRIFT_PPM;
            member
        });
        let state_dir = self.config.state_dir.join(member.to_string());
        let sidecar = RefCell::new(self.start_sidecar(member, &state_dir));
        if self.application != Application::PassesContexts {
            fs::create_dir(&state_dir).unwrap();
            let pod = Rc::new(Pod { sidecar, state_dir });
            self.pods.push(pod.clone());
            match self.application {
                Application::RejoinsEachRound => Host::Outside.spawn(pod.rejoin_each_round()),
                _ => Host::Outside.spawn(pod.restart_with_a_hook()),
            }
        }
    }

    /// The pod keeps its clock, its `state_dir` and its application.
    pub fn restart_sidecar(&mut self, old: usize) {
        let new = world(|world| {
            world.crash(old);
            let new = world.join_with(self.settings.clone());
            world.members[new].drift = world.members[old].drift;
            world.members[new].clock_start = world.members[old].clock_start;
            new
        });
        let pod = self.pods[old].clone();
        if Flaw::StateDirIsLostInARestart.is_in() {
            fs::remove_dir_all(&pod.state_dir).and(fs::create_dir(&pod.state_dir)).unwrap();
        }
        pod.sidecar.replace(self.start_sidecar(new, &pod.state_dir));
        self.pods.push(pod);
    }

    fn start_sidecar(&self, member: usize, state_dir: &Path) -> Rc<Sidecar> {
        let sidecar = Sidecar::start(member, &self.config, state_dir, self.gate.clone());
        self.service.sidecars.borrow_mut().push(sidecar.clone());
        sidecar
    }

    pub fn work(&self) {
        if world(|world| world.random.u8(..4)) == 0 {
            self.call(world(|world| world.random.u8(..self.keys)));
        }
        // Short spans let the next fault strike in the middle of a handoff.
        let most = [3, 30, 1000][world(|world| world.random.usize(..3))];
        self.pass(ms(world(|world| world.random.u64(..most))));
    }

    fn call(&self, key: u8) {
        if let (Application::PassesContexts, Some(member)) = (self.application, any_member()) {
            Host::Outside.spawn(self.service.clone().increment(member, key));
        }
    }

    /// The data path hears of the protocol's steps only at its own next turn, as a busy one would.
    fn pass(&self, span: Duration) {
        let (end, sidecars) = (now() + span, self.service.sidecars.borrow());
        let living = || sidecars.iter().filter(|sidecar| sidecar.is_alive());
        loop {
            living().for_each(|sidecar| sidecar.take_news());
            tasks::run();
            living().for_each(|sidecar| sidecar.give_stance());
            if now() == end {
                return;
            }
            let next = tasks::next_timer().min(end);
            world(|world| world.advance(next - world.now));
        }
    }

    pub fn heal(&self, member: usize) {
        world(|world| world.members[member].link = Link::default());
        self.sidecar(member).member.contention.update_all(|facts| facts.app_is_up = true);
    }

    fn calm_down(&mut self) {
        for member in world(|world| Vec::from_iter(world.running())) {
            // A watch need never work again.
            let watch_silent = world(|world| world.members[member].link.watch_silent);
            self.heal(member);
            world(|world| world.members[member].link.watch_silent = watch_silent);
        }
        // One that is sure to be running, whichever of the others are stopping.
        self.join();
        // Freezes, messages and work from the time of faults last for up to two `ttl` more.
        let quiet = now() + TTL * 2 + CLEANUP;
        while now() < quiet {
            self.pass(RENEW / 4);
        }
        loop {
            let is_served = |key: &u8| self.gate.resource.borrow().was_written_since(*key, quiet);
            let unserved: Vec<_> = (0..self.keys).filter(|key| !is_served(key)).collect();
            // A process that is pinned contends for nothing, and has no share to compare.
            let is_balanced = !self.pods.is_empty() || world(|world| world.is_balanced());
            if unserved.is_empty() && is_balanced {
                return;
            }
            if now() > quiet + TTL * 2 {
                let state = format!("unserved keys {unserved:?}, balanced {is_balanced}");
                return world(|world| world.violate(format!("it has not settled: {state}")));
            }
            unserved.into_iter().for_each(|key| self.call(key));
            self.pass(RENEW / 4);
        }
    }

    fn end(self) -> Ending {
        tasks::end_all();
        let (violation, mut store_log) =
            world(|world| (world.violation.take(), std::mem::take(&mut world.store.log)));
        store_log.retain(|it| !matches!(it, Change::Written(it) if it.name.kind == Kind::Gate));
        let sidecars = self.service.sidecars.take();
        Ending {
            violation,
            writes: self.gate.resource.take().history,
            stale_requests: self.gate.stale_requests.get(),
            blocked_requests: sidecars.iter().map(|it| it.blocked_requests.get()).sum(),
            store_log,
        }
    }
}

pub fn any_member() -> Option<usize> {
    world(|world| {
        let running = Vec::from_iter(world.running());
        world.random.choice(running)
    })
}
