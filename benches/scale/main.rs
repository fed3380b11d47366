//! Many members: the time to balance, the store's load, and what each member costs.
//!
//! `cargo bench --bench scale` runs the usual sizes. `-- etcd:100x4096 simulated:1000x40960` runs
//! others, each as MEMBERSxSHARDS. `PICKET_BINARY` names another build for the runs on etcd.

mod etcd;
mod simulated;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/support"]
mod support {
    pub mod http;
    pub mod picket;
    pub mod process;
    pub mod servers;
    pub mod store;
    pub mod wait;
}
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/ownership/world/mod.rs"]
mod world;

const USUAL: [&str; 4] =
    ["etcd:100x4096", "simulated:100x4096", "simulated:100x40960", "simulated:1000x4096"];

fn main() {
    let mut runs: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if runs.is_empty() {
        runs = USUAL.map(String::from).into();
    }
    let mut rows = String::new();
    for run in &runs {
        eprintln!("{run} …");
        match parse(run) {
            Some(("etcd", members, shards)) => etcd::report(members, shards),
            Some(("simulated", members, shards)) => rows += &simulated::row(members, shards),
            _ => panic!("{run:?} is not like etcd:100x4096 or simulated:100x4096"),
        }
    }
    if !rows.is_empty() {
        print!("{}{rows}", simulated::HEAD);
    }
}

fn parse(run: &str) -> Option<(&str, usize, u32)> {
    let (store, size) = run.split_once(':')?;
    let (members, shards) = size.split_once('x')?;
    Some((store, members.parse().ok()?, shards.parse().ok()?))
}
