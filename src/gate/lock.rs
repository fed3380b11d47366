//! The gate's file in `state_dir`. Its lock keeps a second gate out, and its content tells a
//! successor which shards had writes in flight.
//!
//! It holds one line of JSON, and from [`SLOTS`] on eight bytes for each shard. Those are mapped
//! into memory, so they cost no system call and outlive the process. They do not outlive the
//! kernel, so they are believed only during the boot that wrote them.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use memmap2::{MmapOptions, MmapRaw};
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::random;

const FORMAT: u32 = 1;
const SLOTS: usize = 512;
const IN_FLIGHT: u64 = u64::MAX;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    id: String,
    /// A copy of the file has another, and so belongs to another gate.
    inode: u64,
    /// `None` after a stop that left no write in doubt.
    boot: Option<String>,
}

pub struct Lock {
    file: File,
    header: Header,
    slots: Arc<MmapRaw>,
}

/// One shard's eight bytes.
pub struct Slot {
    slots: Arc<MmapRaw>,
    index: usize,
}

impl Lock {
    pub fn take(path: &Path, shards: u32, max_request_time: Duration) -> anyhow::Result<Self> {
        let file = super::open_private(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another gate serves this resource: it holds {}. Exactly one may run, so end that one first",
                path.display()
            ),
            locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
        }
        Self::load(file, &fs::read(path)?, shards as usize, max_request_time)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    fn load(file: File, old: &[u8], shards: usize, longest: Duration) -> anyhow::Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .context("cannot read the kernel's boot id")?;
        let boot = Some(boot.trim().to_owned());
        let (line, saved) = old.split_at(SLOTS.min(old.len()));
        let before = serde_json::from_slice::<Header>(line).ok();
        let format = before.as_ref().map_or(FORMAT, |it| it.format);
        ensure!(format <= FORMAT, "it has the newer format {format}: upgrade picket");

        let latest = (Moment::now() + longest).nanos;
        let saved = saved.as_chunks().0;
        let quiet_at = |shard: usize| match &before {
            None if old.is_empty() => 0,
            Some(header) if header.boot.is_none() => 0,
            Some(header) if header.boot == boot && saved.len() == shards => {
                u64::from_ne_bytes(saved[shard]).min(latest)
            }
            _ => latest,
        };
        let slots: Vec<_> = (0..shards).map(quiet_at).flat_map(u64::to_ne_bytes).collect();
        let inode = file.metadata()?.ino();
        let id = before.filter(|it| it.inode == inode).map(|it| it.id);
        let id = id.unwrap_or_else(|| hex::encode(random::bytes::<8>()));

        let header = Header { format: FORMAT, id, inode, boot };
        file.write_all_at(&[header.line(), slots].concat(), 0)?;
        file.set_len((SLOTS + shards * 8) as u64)?;
        file.sync_all()?;
        let slots = MmapOptions::new().offset(SLOTS as u64).map_raw(&file)?.into();
        Ok(Self { file, header, slots })
    }

    /// The same for every gate that runs on this file.
    pub fn id(&self) -> &str {
        &self.header.id
    }

    pub fn slot(&self, shard: u32) -> Slot {
        Slot { slots: self.slots.clone(), index: shard as usize }
    }

    /// Spares a successor the wait after a reboot. No write may be in doubt, or follow.
    pub fn leave_quiet(mut self) -> std::io::Result<()> {
        self.header.boot = None;
        self.file.write_all_at(&self.header.line(), 0)?;
        self.file.sync_data()
    }
}

impl Header {
    fn line(&self) -> Vec<u8> {
        let json = serde_json::to_string(self).expect("a header is a JSON object");
        format!("{json:width$}\n", width = SLOTS - 1).into()
    }
}

impl Slot {
    /// As an earlier gate left it.
    pub fn quiet_at(&self) -> Moment {
        Moment { nanos: self.cell().load(SeqCst) }
    }

    /// `None` while a write is in flight.
    pub fn set(&self, quiet_at: Option<Moment>) {
        let value = quiet_at.map_or(IN_FLIGHT, |moment| moment.nanos);
        if self.cell().load(SeqCst) != value {
            self.cell().store(value, SeqCst);
        }
    }

    #[expect(unsafe_code, reason = "a system call for each write would cost a fifth more CPU")]
    fn cell(&self) -> &AtomicU64 {
        assert!(self.index < self.slots.len() / 8);
        // SAFETY: the cell is aligned and inside the mapping, which `self` keeps. The file's lock
        // keeps other gates away, and this process touches the cell only here.
        unsafe { AtomicU64::from_ptr(self.slots.as_mut_ptr().cast::<u64>().add(self.index)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_secs(3600);

    fn waits(path: &Path) -> [bool; 2] {
        let lock = Lock::take(path, 2, LONGEST).unwrap();
        [0, 1].map(|shard| lock.slot(shard).quiet_at() > Moment::now())
    }

    #[test]
    fn only_shards_with_writes_in_flight_wait_and_a_second_crash_does_not_end_the_wait() {
        let file = tempfile::NamedTempFile::new().unwrap();
        Lock::take(file.path(), 2, LONGEST).unwrap().slot(1).set(None);
        assert_eq!(waits(file.path()), [false, true]);
        assert_eq!(waits(file.path()), [false, true]);
    }

    #[test]
    fn after_a_reboot_every_shard_waits_unless_the_stop_was_quiet() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (boot, wait) in [(r#""another""#, true), ("null", false), ("torn", true)] {
            let line = format!(r#"{{"format":1,"id":"a","inode":1,"boot":{boot}}}"#);
            fs::write(file.path(), [format!("{line:512}").as_bytes(), &[0; 16]].concat()).unwrap();
            assert_eq!(waits(file.path()), [wait; 2], "{boot}");
        }
    }

    #[test]
    fn the_id_outlives_a_restart_and_does_not_follow_a_copy() {
        let folder = tempfile::tempdir().unwrap();
        let [own, copy] = ["own", "copy"].map(|name| folder.path().join(name));
        let id = |path| Lock::take(path, 1, LONGEST).unwrap().id().to_owned();
        let first = id(&own);
        fs::copy(&own, &copy).unwrap();
        assert_eq!(id(&own), first);
        assert_ne!(id(&copy), first);
    }
}
