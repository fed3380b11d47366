//! Tasks in the world's time. Each runs on a host, reads that host's clock, and freezes and dies
//! with it. The seed decides which of those that are ready runs next.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use picket::clock::Moment;

use crate::world::World;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// Callers, applications, the network and the resource.
    Outside,
    Gate,
    Member(usize),
}

struct Task {
    host: Host,
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::new(World::new(0, 1));
    /// `None` for one that has ended or is being polled.
    static TASKS: RefCell<Vec<Option<Task>>> = const { RefCell::new(Vec::new()) };
    /// Sorted, because tokio's channels wake their waiters in no fixed order.
    static READY: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static TIMERS: RefCell<BinaryHeap<Reverse<(Duration, usize)>>> = RefCell::default();
    static HERE: Cell<Option<Host>> = const { Cell::new(None) };
    static POLLED: Cell<usize> = const { Cell::new(0) };
}

pub fn world<T>(visit: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(visit)
}

pub fn now() -> Duration {
    world(|world| world.now)
}

/// `None` outside the simulation.
pub fn clock() -> Option<Moment> {
    Some(match HERE.get()? {
        Host::Member(index) => world(|world| world.members[index].clock(world.now)),
        Host::Outside | Host::Gate => Moment::default() + now(),
    })
}

impl Host {
    pub fn enter<T>(self, act: impl FnOnce() -> T) -> T {
        let before = HERE.replace(Some(self));
        let result = act();
        HERE.set(before);
        result
    }

    pub fn spawn(self, future: impl Future<Output = ()> + 'static) {
        TASKS.with_borrow_mut(|tasks| {
            let waker = Waker::from(Arc::new(TaskId(tasks.len())));
            waker.wake_by_ref();
            tasks.push(Some(Task { host: self, future: Box::pin(future), waker }));
        });
    }

    pub fn kill(self) {
        self.enter(|| drop_tasks(|host| host == self));
    }

    fn frozen_until(self) -> Duration {
        match self {
            Self::Member(index) => world(|world| world.members[index].frozen_until),
            Self::Outside | Self::Gate => Duration::ZERO,
        }
    }
}

/// Goes on until none is left, since dropping a task may start another.
fn drop_tasks(doomed: impl Fn(Host) -> bool) {
    let take = |task: &mut Option<Task>| task.take_if(|task| doomed(task.host));
    while !TASKS.with_borrow_mut(|all| Vec::from_iter(all.iter_mut().filter_map(take))).is_empty() {
    }
}

pub fn end_all() {
    Host::Outside.enter(|| drop_tasks(|_| true));
    TASKS.take();
    READY.take();
    TIMERS.take();
}

struct TaskId(usize);

impl Wake for TaskId {
    fn wake(self: Arc<Self>) {
        wake(self.0);
    }
}

fn wake(id: usize) {
    READY.with_borrow_mut(|ready| {
        if let Err(place) = ready.binary_search(&id) {
            ready.insert(place, id);
        }
    });
}

pub fn next_timer() -> Duration {
    TIMERS.with_borrow(|timers| timers.peek().map_or(Duration::MAX, |Reverse((due, _))| *due))
}

/// Runs tasks until each of them waits.
pub fn run() {
    let now = now();
    while next_timer() <= now {
        let Reverse((_, id)) = TIMERS.with_borrow_mut(BinaryHeap::pop).unwrap();
        wake(id);
    }
    while let count @ 1.. = READY.with_borrow(Vec::len) {
        let id = READY.with_borrow_mut(|ready| ready.remove(world(|it| it.random.usize(..count))));
        let Some(mut task) = TASKS.with_borrow_mut(|tasks| tasks[id].take()) else { continue };
        POLLED.set(id);
        let waiting = task.host.enter(|| {
            let goes_on = !has_come(task.host.frozen_until())
                || task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending();
            goes_on.then_some(task)
        });
        TASKS.with_borrow_mut(|tasks| tasks[id] = waiting);
    }
}

/// If it has not, the task that is being polled is woken then.
fn has_come(due: Duration) -> bool {
    let has_come = due <= now();
    if !has_come {
        TIMERS.with_borrow_mut(|timers| timers.push(Reverse((due, POLLED.get()))));
    }
    has_come
}

// The rest stands in for tokio's items of the same names.

pub type Instant = Moment;

fn here() -> Host {
    HERE.get().expect("in a unit test, only the simulation has timers and tasks")
}

pub fn spawn(future: impl Future<Output = ()> + 'static) {
    here().spawn(future);
}

pub fn sleep(span: Duration) -> impl Future<Output = ()> {
    let due = now().saturating_add(match here() {
        Host::Member(index) if span != Duration::MAX => {
            world(|world| world.members[index].true_span(span))
        }
        _ => span,
    });
    let mut has_timer = due == Duration::MAX;
    poll_fn(move |_| {
        let is_due = if has_timer { due <= now() } else { has_come(due) };
        has_timer = true;
        if is_due { Poll::Ready(()) } else { Poll::Pending }
    })
}

pub fn sleep_until(due: Instant) -> impl Future<Output = ()> {
    sleep(due - Instant::now())
}

pub async fn timeout<T>(span: Duration, future: impl Future<Output = T>) -> Result<T, ()> {
    tokio::select! {
        biased;
        value = future => Ok(value),
        () = sleep(span) => Err(()),
    }
}
