//! Random faults against the real protocol, sidecar and gate, in simulated time. docs/protocol.md
//! says what is real and what is checked. A lone seed in `SIMULATION_SEEDS` prints what happens.

mod contexts;
mod faults;
mod flaws;
mod gate;
mod gate_store;
mod processes;
mod resource;
mod sidecar;
mod story;
pub mod tasks;
mod wire;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use flaws::Flaw;
use story::Story;

/// A seed spends much of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SEEDS: Range<u64> = 0..2000;
const FAULTS_END: Duration = crate::world::TTL.saturating_mul(4);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return SEEDS };
    let ends = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    ends.expect("SIMULATION_SEEDS is FIRST..END, such as 0..1000")
}

#[test]
fn the_promises_hold_and_every_shard_is_owned_again_soon_after_the_faults_stop() {
    let Range { start, end } = seeds();
    let (next, stories) = (AtomicU64::new(start), end - start);
    let totals: [AtomicU64; 3] = Default::default();
    let tell_stories = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| *seed < end) {
            let ending = std::panic::catch_unwind(|| Story::tell(seed, None, stories == 1));
            let violation = ending.as_ref().map_or(Some("a panic"), |it| it.violation.as_deref());
            if let Some(violation) = violation {
                next.store(end, Relaxed);
                panic!("{violation}; replay with SIMULATION_SEEDS={seed}..{}", seed + 1);
            }
            let ending = ending.unwrap();
            let counts =
                [ending.writes.len() as u64, ending.blocked_requests, ending.stale_requests];
            totals
                .iter()
                .zip(counts)
                .for_each(|(total, count)| _ = total.fetch_add(count, Relaxed));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(tell_stories);
        }
    });
    let [applied, blocked, stale] = totals.map(AtomicU64::into_inner);
    println!(
        "In {stories} seeds the resource applied {applied} writes, sidecars blocked {blocked} \
         requests, and the gate turned away {stale} stale ones"
    );
    let is_lively = applied > stories * 4 && blocked > stories && stale > stories / 4;
    assert!(stories < 100 || is_lively, "too tame to show much");
}

#[test]
fn a_seed_replays_exactly_whatever_ran_before_it() {
    let endings: Vec<_> = (0..32).map(|seed| Story::tell(seed, None, false)).collect();
    for (seed, ending) in endings.into_iter().enumerate() {
        let alone = std::thread::spawn(move || Story::tell(seed as u64, None, false));
        assert_eq!(alone.join().unwrap(), ending, "seed {seed}");
    }
}

#[test]
fn each_deliberate_flaw_is_caught() {
    for (flaw, symptom) in Flaw::ALL {
        let caught = SEEDS.into_iter().find(|seed| {
            let violation = Story::tell(*seed, Some(flaw), false).violation;
            violation.is_some_and(|violation| violation.contains(symptom))
        });
        println!("{flaw:?} is caught by seed {:?}", caught.unwrap_or_else(|| panic!("{flaw:?}")));
    }
}
