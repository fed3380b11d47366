//! `picket exec`, with real commands and real signals.

mod command;
mod tree;
mod webdav;

use crate::support::picket::{Picket, Site};
use crate::support::process::Process;

const LEADER: &str = "
service: jobs
store: { ttl: 4s }
leases: { leader: {} }
resources:
  reports: { url: 'http://reports.test:9000', lease: leader, fence: gate }
";

fn member(site: &Site, name: &str) -> Picket {
    site.member(name, LEADER)
}

fn shell(member: &Picket, flags: &[&str], script: &str) -> Process {
    member.spawn(&[&["exec"], flags, &["--", "sh", "-c", script]].concat())
}

async fn exit_code(process: &Process) -> Option<i32> {
    process.exited().await.code()
}
