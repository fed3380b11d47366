//! The load that members put on a store while nothing changes.

use std::sync::Arc;
use std::time::Duration;

use picket::config::StoreUrl;
use picket::store::{self, Change, Kind, Store};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, timeout_at};

use crate::candidate::Candidate;
use crate::{Bench, RENEW, unique_name};

pub const MEMBERS: usize = 3;
const WINDOW: Duration = Duration::from_secs(10);

pub struct Fleet {
    _members: [Candidate; MEMBERS],
    store: Arc<dyn Store>,
    runtime: Runtime,
}

impl Fleet {
    /// Returns once every shard is granted and has stopped moving.
    pub fn settled(bench: &Bench, url: &str, shards: u32) -> Self {
        let service = unique_name();
        let configs = [(); MEMBERS].map(|()| bench.config(&service, url, "", shards));
        let settings = picket::config::load(&configs[0]).unwrap().store;
        let store: Arc<dyn Store> = match settings.url {
            StoreUrl::Kubernetes { .. } => {
                Arc::new(store::Kubernetes::new(Some(bench.kubeconfig.into()), None, &service))
            }
            _ => store::open(&settings, &service).unwrap(),
        };
        let members = configs.map(|config| Candidate::start(bench.member(&config)));
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let mut before = Vec::new();
        for _ in 0..100 {
            std::thread::sleep(RENEW * 2);
            let now = runtime.block_on(store.list(Kind::Shard)).unwrap_or_default();
            if now.len() == shards as usize && now == before {
                return Self { _members: members, store, runtime };
            }
            before = now;
        }
        panic!("{shards} shards never came to rest in {url}");
    }

    /// As a watch sees them.
    pub fn writes_a_second(self) -> f64 {
        let (store, (sender, mut changes)) = (self.store.clone(), tokio::sync::mpsc::channel(1024));
        self.runtime.spawn(async move { store.watch(sender).await });
        self.runtime.block_on(async {
            changes.recv().await;
            let (end, mut writes) = (Instant::now() + WINDOW, 0);
            while let Ok(Some(change)) = timeout_at(end, changes.recv()).await {
                writes += u32::from(change != Change::Unknown);
            }
            f64::from(writes) / WINDOW.as_secs_f64()
        })
    }
}
