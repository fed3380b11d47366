//! Records as etcd keys, `/picket/SERVICE/KIND/ID`. A record's version is its revision.

mod channel;
mod messages;

use std::sync::Arc;

use anyhow::ensure;
use async_trait::async_trait;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;
use tokio::sync::mpsc;

use self::channel::{Channel, Cluster};
use self::messages::{
    COMPARE_MOD_REVISION, Compare, KeyValue, Operation, Put, Range, RangeResponse, Txn,
    TxnResponse, Watch, WatchResponse,
};
use super::link::Link;
use super::{
    Change, Kind, Name, PAGE, Record, Store, StoreError, Swap, Version, bounded, keep_following,
};
use crate::config::{Origin, StoreConfig};

const LABEL: &str = "etcd";
const SEGMENT: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

pub struct Etcd {
    link: Link<Channel>,
    prefix: String,
}

impl Etcd {
    pub fn new(endpoints: &[Origin], config: &StoreConfig, service: &str) -> anyhow::Result<Self> {
        let prefix = format!("/picket/{}/", utf8_percent_encode(service, SEGMENT));
        let cluster = Arc::new(Cluster::new(endpoints, config, &prefix)?);
        Ok(Self { link: Link::new(move |closed| cluster.clone().connect(closed)), prefix })
    }

    fn key(&self, kind: Kind, id: &str) -> String {
        format!("{}{}/{id}", self.prefix, kind.as_str())
    }

    fn record(&self, pair: KeyValue) -> Option<Record> {
        let (kind, id) =
            str::from_utf8(&pair.key).ok()?.strip_prefix(&self.prefix)?.split_once('/')?;
        let value = String::from_utf8_lossy(&pair.value).into_owned();
        Some(Record { name: Name::parse(kind, id)?, version: pair.mod_revision, value })
    }

    async fn call<A: Message + Default>(
        &self,
        method: &str,
        message: &impl Message,
    ) -> anyhow::Result<A> {
        self.link.call(|channel| async move { channel.call(method, message).await }).await
    }

    /// Reads every page at the revision of the first.
    async fn read(&self, mut range: Range) -> anyhow::Result<Vec<Record>> {
        range.limit = PAGE;
        let mut records = Vec::new();
        loop {
            let page: RangeResponse = self.call("KV/Range", &range).await?;
            let last = page.kvs.last().filter(|_| page.more).map(|pair| pair.key.clone());
            records.extend(page.kvs.into_iter().filter_map(|pair| self.record(pair)));
            let Some(last) = last else { return Ok(records) };
            range.key = [last, vec![0]].concat();
            if range.revision == 0 {
                range.revision = page.header.revision;
            }
        }
    }

    async fn apply_at(
        &self,
        key: String,
        mod_revision: Version,
        success: Operation,
    ) -> Result<Swap, StoreError> {
        let txn =
            Txn { compare: Compare { target: COMPARE_MOD_REVISION, key, mod_revision }, success };
        let answer: TxnResponse = bounded(LABEL, self.call("KV/Txn", &txn)).await?;
        Ok(if answer.succeeded { Swap::Done(answer.header.revision) } else { Swap::Conflict })
    }

    /// Always starts from the present, so that a compaction costs no more than a fresh read.
    async fn follow(
        &self,
        channel: Arc<Channel>,
        changes: &mpsc::Sender<Change>,
    ) -> anyhow::Result<()> {
        let watch = Watch { create: Range::under(&self.prefix) };
        let mut answers = channel.stream("Watch/Watch", &watch).await?;
        while let Some(answer) = answers.next::<WatchResponse>().await? {
            ensure!(!answer.canceled, "etcd cancelled it: {}", answer.cancel_reason);
            if answer.created {
                changes.send(Change::Unknown).await?;
            }
            for event in answer.events {
                match self.record(event.kv) {
                    Some(record) if event.deleted => {
                        changes.send(Change::Removed(record.name)).await?
                    }
                    Some(record) => changes.send(Change::Written(record)).await?,
                    None => {}
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Store for Etcd {
    async fn get(&self, name: &Name) -> Result<Option<Record>, StoreError> {
        Ok(bounded(LABEL, self.read(Range::key(&self.key(name.kind, &name.id)))).await?.pop())
    }

    async fn list(&self, kind: Kind) -> Result<Vec<Record>, StoreError> {
        bounded(LABEL, self.read(Range::under(&self.key(kind, "")))).await
    }

    async fn swap(
        &self,
        name: &Name,
        expected: Option<Version>,
        value: &str,
    ) -> Result<Swap, StoreError> {
        let key = self.key(name.kind, &name.id);
        let put = Some(Put { key: key.clone(), value: value.to_owned() });
        self.apply_at(key, expected.unwrap_or(0), Operation { put, delete: None }).await
    }

    async fn delete(&self, name: &Name, expected: Version) -> Result<bool, StoreError> {
        let key = self.key(name.kind, &name.id);
        let delete = Operation { put: None, delete: Some(Range::key(&key)) };
        Ok(self.apply_at(key, expected, delete).await? != Swap::Conflict)
    }

    async fn watch(&self, changes: mpsc::Sender<Change>) {
        let follow = || self.link.follow(|channel| self.follow(channel, &changes));
        keep_following(&changes, follow).await;
    }
}
