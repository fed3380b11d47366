//! The world's store as the gate reaches it: calls fail or are slow, and hints are lost or late.

use async_trait::async_trait;
use picket::ownership::protocol::{Reply, Request};
use picket::store::{CALL_TIMEOUT, Change, Kind, Name, Record, Store, StoreError, Swap, Version};
use tokio::sync::mpsc;

use super::tasks::{sleep, world};
use super::wire::{lag, mishap, up_to};
use crate::world::RENEW;

pub struct GateStore;

async fn ask(request: Request) -> Result<Reply, StoreError> {
    let reply = world(|world| world.store.apply(&request));
    lag(16, CALL_TIMEOUT).await;
    if mishap(16) { Err(StoreError("the answer was lost".into())) } else { Ok(reply) }
}

#[async_trait]
impl Store for GateStore {
    async fn get(&self, name: &Name) -> Result<Option<Record>, StoreError> {
        let Reply::Record(record) = ask(Request::Get(name.clone())).await? else { unreachable!() };
        Ok(record)
    }

    async fn list(&self, kind: Kind) -> Result<Vec<Record>, StoreError> {
        let Reply::Records(records) = ask(Request::List(kind)).await? else { unreachable!() };
        Ok(records)
    }

    async fn swap(
        &self,
        name: &Name,
        expected: Option<Version>,
        value: &str,
    ) -> Result<Swap, StoreError> {
        let request = Request::Swap { name: name.clone(), expected, value: value.into() };
        let Reply::Swapped(swap) = ask(request).await? else { unreachable!() };
        Ok(swap)
    }

    async fn delete(&self, _: &Name, _: Version) -> Result<bool, StoreError> {
        unreachable!("a gate deletes nothing")
    }

    async fn watch(&self, changes: mpsc::Sender<Change>) {
        // It begins in the past, as a watch on a replica that lags may.
        let mut read = world(|world| world.random.usize(..=world.store.log.len()));
        changes.send(Change::Unknown).await.unwrap();
        loop {
            sleep(up_to(RENEW * 2)).await;
            let news: Vec<_> = world(|world| {
                let log = &world.store.log;
                let is_shard = |change: &&Change| matches!(change, Change::Written(record) if record.name.kind == Kind::Shard);
                let unread = &log[std::mem::replace(&mut read, log.len())..];
                unread.iter().filter(is_shard).cloned().collect()
            });
            for change in news.into_iter().filter(|_| !mishap(4)) {
                changes.send(change).await.unwrap();
            }
        }
    }
}
