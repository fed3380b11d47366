//! A lease store in memory, with one counter for all its versions, as etcd has.

use std::collections::BTreeMap;

use picket::ownership::protocol::{Reply, Request};
use picket::store::{Change, Kind, Name, Record, Swap, Version};

#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub writes: u64,
    pub conflicts: u64,
    pub reads: u64,
    pub records_read: u64,
}

#[derive(Clone, Default)]
pub struct MemoryStore {
    pub records: BTreeMap<Name, Record>,
    pub version: Version,
    /// Every change so far, for the watches.
    pub log: Vec<Change>,
    pub load: Load,
}

impl MemoryStore {
    pub fn apply(&mut self, request: &Request) -> Reply {
        match request {
            Request::Get(name) => {
                self.count_read(1);
                Reply::Record(self.records.get(name).cloned())
            }
            Request::List(kind) => {
                let records: Vec<_> = self.of_kind(*kind).cloned().collect();
                self.count_read(records.len());
                Reply::Records(records)
            }
            Request::Swap { name, expected, value } if self.version_of(name) == *expected => {
                Reply::Swapped(Swap::Done(self.put(name, value)))
            }
            Request::Swap { .. } => {
                self.load.conflicts += 1;
                Reply::Swapped(Swap::Conflict)
            }
            Request::Delete { name, expected } if self.version_of(name) == Some(*expected) => {
                self.remove(name);
                Reply::Finished
            }
            Request::Delete { .. } | Request::Raise { .. } => Reply::Finished,
        }
    }

    fn count_read(&mut self, records: usize) {
        self.load.reads += 1;
        self.load.records_read += records as u64;
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Record> {
        let records = self.records.range(Name { kind, id: String::new() }..);
        records.map(|(_, record)| record).take_while(move |record| record.name.kind == kind)
    }

    pub fn version_of(&self, name: &Name) -> Option<Version> {
        self.records.get(name).map(|record| record.version)
    }

    pub fn put(&mut self, name: &Name, value: &str) -> Version {
        self.version += 1;
        self.load.writes += 1;
        let record = Record { name: name.clone(), version: self.version, value: value.into() };
        self.log.push(Change::Written(record.clone()));
        self.records.insert(name.clone(), record);
        self.version
    }

    pub fn remove(&mut self, name: &Name) {
        self.load.writes += 1;
        self.records.remove(name);
        self.log.push(Change::Removed(name.clone()));
    }
}
