//! Records as Kubernetes Leases. A record's version is its `resourceVersion`.

mod api;
mod lease;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use async_trait::async_trait;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use self::api::{Api, Cluster, Refusal};
use self::lease::{KIND_LABEL, Lease, LeaseList, SERVICE_LABEL};
use super::link::Link;
use super::{
    Change, Kind, Name, PAGE, Record, Store, StoreError, Swap, Version, bounded, keep_following,
};

const LABEL: &str = "Kubernetes";
/// A watch has a connection of its own, which may die in silence, so it is renewed this often.
const WATCH_SPAN: Duration = Duration::from_secs(120);
const REMEMBERED_UIDS: usize = 32;

pub struct Kubernetes {
    link: Link<Api>,
    service: String,
    /// The UIDs that go with the latest versions seen, which saves a renewal its read.
    uids: Mutex<VecDeque<(Version, String)>>,
}

impl Kubernetes {
    /// Without `kubeconfig` it uses `KUBECONFIG`, the pod's service account or `~/.kube/config`.
    pub fn new(kubeconfig: Option<PathBuf>, namespace: Option<String>, service: &str) -> Self {
        let cluster = Cluster { kubeconfig, namespace };
        Self {
            link: Link::new(move |_| cluster.clone().connect()),
            service: lease::label(service),
            uids: Mutex::default(),
        }
    }

    async fn request<T: DeserializeOwned>(
        &self,
        method: &Method,
        rest: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<Result<T, Refusal>> {
        let call = |api: Arc<Api>| async move {
            Ok(match api.open(method.clone(), rest, body).await? {
                Ok(body) => Ok(api::json(body).await?),
                Err(refusal) => Err(refusal),
            })
        };
        self.link.call(call).await
    }

    /// A request for one Lease. `None` where that is absent, or is not the one in `body`.
    async fn request_lease<T: DeserializeOwned>(
        &self,
        method: &Method,
        name: &Name,
        body: Option<&Value>,
    ) -> anyhow::Result<Option<T>> {
        let create = method == Method::POST;
        let rest = format!("/{}", lease::object_name(&self.service, name));
        match self.request(method, if create { "" } else { &rest }, body).await? {
            Ok(answer) => Ok(Some(answer)),
            Err(Refusal { status: StatusCode::CONFLICT, .. }) => Ok(None),
            // What a create fails to find is the namespace.
            Err(Refusal { status: StatusCode::NOT_FOUND, .. }) if !create => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn uid_at(&self, name: &Name, version: Version) -> anyhow::Result<Option<String>> {
        let remembered = self.uids.lock().iter().find(|(at, _)| *at == version).cloned();
        if let Some((_, uid)) = remembered {
            return Ok(Some(uid));
        }
        Ok(match self.request_lease::<Lease>(&Method::GET, name, None).await? {
            Some(lease) if lease.version()? == version => Some(lease.metadata.uid),
            _ => None,
        })
    }

    fn remember(&self, lease: &Lease) -> anyhow::Result<Version> {
        let version = lease.version()?;
        let mut uids = self.uids.lock();
        uids.truncate(REMEMBERED_UIDS - 1);
        uids.push_front((version, lease.metadata.uid.clone()));
        Ok(version)
    }

    async fn write(
        &self,
        name: &Name,
        expected: Option<Version>,
        value: &str,
    ) -> anyhow::Result<Swap> {
        let (method, body) = match expected {
            None => (Method::POST, lease::render(&self.service, name, value, None)),
            Some(version) => {
                let Some(uid) = self.uid_at(name, version).await? else {
                    return Ok(Swap::Conflict);
                };
                (Method::PUT, lease::render(&self.service, name, value, Some((version, &uid))))
            }
        };
        match self.request_lease(&method, name, Some(&body)).await? {
            Some(lease) => Ok(Swap::Done(self.remember(&lease)?)),
            None => {
                // After a restore, a version may come again with another UID.
                self.uids.lock().retain(|(version, _)| Some(*version) != expected);
                Ok(Swap::Conflict)
            }
        }
    }

    fn query(&self, kind: Option<Kind>, pairs: &[(&str, &str)]) -> String {
        let kind = kind.map(|kind| format!(",{KIND_LABEL}={}", kind.as_str())).unwrap_or_default();
        let selector = format!("{SERVICE_LABEL}={}{kind}", self.service);
        form_urlencoded::Serializer::for_suffix("?".to_owned(), 1)
            .append_pair("labelSelector", &selector)
            .extend_pairs(pairs)
            .finish()
    }

    async fn read_all(&self, kind: Kind) -> anyhow::Result<Vec<Record>> {
        let (mut records, mut next_page) = (Vec::new(), String::new());
        loop {
            let query =
                self.query(Some(kind), &[("limit", &PAGE.to_string()), ("continue", &next_page)]);
            let page: LeaseList = self.request(&Method::GET, &query, None).await??;
            for lease in page.items {
                records.extend(lease.name().map(|name| lease.into_record(name)).transpose()?);
            }
            next_page = page.metadata.next_page;
            if next_page.is_empty() {
                return Ok(records);
            }
        }
    }

    /// Always starts from the present, so that a compaction costs no more than a fresh read.
    async fn follow(&self, api: Arc<Api>, changes: &mpsc::Sender<Change>) -> anyhow::Result<()> {
        let first = self.query(None, &[("limit", "1")]);
        let present: LeaseList = bounded(LABEL, self.request(&Method::GET, &first, None)).await??;
        let from = present.metadata.resource_version;
        let query = self.query(None, &[("watch", "true"), ("resourceVersion", &from)]);
        let mut body = bounded(LABEL, api.open(Method::GET, &query, None)).await??;
        changes.send(Change::Unknown).await?;
        let mut buffer = Vec::new();
        while let Some(frame) = body.frame().await.transpose()? {
            buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
            while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                let Event { r#type, object } = serde_json::from_slice(&buffer[..end])?;
                buffer.drain(..=end);
                let change = match (r#type.as_str(), object.name()) {
                    ("ERROR", _) => bail!("the API server ended it"),
                    (_, None) => continue,
                    ("DELETED", Some(name)) => Change::Removed(name),
                    (_, Some(name)) => {
                        self.remember(&object)?;
                        Change::Written(object.into_record(name)?)
                    }
                };
                changes.send(change).await?;
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Lease,
}

#[async_trait]
impl Store for Kubernetes {
    async fn get(&self, name: &Name) -> Result<Option<Record>, StoreError> {
        bounded(LABEL, async {
            let lease = self.request_lease::<Lease>(&Method::GET, name, None).await?;
            lease.map(|lease| lease.into_record(name.clone())).transpose()
        })
        .await
    }

    async fn list(&self, kind: Kind) -> Result<Vec<Record>, StoreError> {
        bounded(LABEL, self.read_all(kind)).await
    }

    async fn swap(
        &self,
        name: &Name,
        expected: Option<Version>,
        value: &str,
    ) -> Result<Swap, StoreError> {
        bounded(LABEL, self.write(name, expected, value)).await
    }

    async fn delete(&self, name: &Name, expected: Version) -> Result<bool, StoreError> {
        let options = json!({ "preconditions": { "resourceVersion": expected.to_string() } });
        let delete = self.request_lease::<IgnoredAny>(&Method::DELETE, name, Some(&options));
        Ok(bounded(LABEL, delete).await?.is_some())
    }

    async fn watch(&self, changes: mpsc::Sender<Change>) {
        let follow = || self.link.follow(|api| self.follow(api, &changes));
        keep_following(&changes, || async { timeout(WATCH_SPAN, follow()).await? }).await;
    }
}
