use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use picket::store::{self, Kind, Name, Store, Swap};

use super::suite::{self, Watch, refusal};
use crate::support::servers::Kubernetes;
use crate::support::store::{PATIENCE, put, shard};

pub fn open(kubeconfig: &Path, namespace: &str, service: &str) -> Arc<dyn Store> {
    Arc::new(store::Kubernetes::new(Some(kubeconfig.into()), Some(namespace.into()), service))
}

/// One test, because an API server is slow to start.
#[tokio::test]
async fn kubernetes_passes_the_suite_with_least_privilege() {
    let cluster = Kubernetes::start();
    let account = missing_rbac_is_named(&cluster).await;
    suite::run(&|service| open(&account, "default", service)).await;
    kubectl_shows_the_holder_and_a_deleted_lease_stays_deleted(&cluster).await;
    a_rotated_token_is_picked_up(&cluster, &account).await;
    bad_settings_are_named_without_their_secrets(&cluster).await;
    a_duration_is_shown_in_whole_seconds_and_kept_exactly(&cluster).await;
    super::throttling::costs_the_lease_until_the_charts_flow_schema_is_there(&cluster).await;
}

async fn missing_rbac_is_named(cluster: &Kubernetes) -> std::path::PathBuf {
    cluster.kubectl("create serviceaccount picket");
    let account = cluster.kubeconfig_with("picket", &cluster.kubectl("create token picket"));
    let store = open(&account, "default", "jobs");
    let error = refusal(&*store).await;
    assert!(error.contains("system:serviceaccount:default:picket"), "{error}");
    assert!(error.contains("needs a Role in namespace default with get, list"), "{error}");

    cluster
        .kubectl("create role picket --resource leases --verb get,list,watch,create,update,delete");
    cluster.kubectl("create rolebinding picket --role picket --serviceaccount default:picket");
    until_read(&*store, true).await;
    account
}

async fn until_read(store: &dyn Store, works: bool) {
    let wait = async {
        while store.list(Kind::Shard).await.is_ok() != works {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
}

async fn kubectl_shows_the_holder_and_a_deleted_lease_stays_deleted(cluster: &Kubernetes) {
    let store = open(&cluster.kubeconfig, "default", "shown");
    let name = Name { kind: Kind::Session, id: "0a1b".into() };
    let version = put(&*store, &name, None, r#"{"member":"pod-a","ttl_ms":1500}"#).await;
    let holder = "get lease picket.shown.session.0a1b -o jsonpath={.spec.holderIdentity}";
    assert_eq!(cluster.kubectl(holder), "pod-a");

    cluster.kubectl("delete lease picket.shown.session.0a1b");
    assert_eq!(store.swap(&name, Some(version), "{}").await, Ok(Swap::Conflict));
    assert_eq!(store.get(&name).await, Ok(None));
}

/// The API server refuses a fraction, and zero.
async fn a_duration_is_shown_in_whole_seconds_and_kept_exactly(cluster: &Kubernetes) {
    let store = open(&cluster.kubeconfig, "default", "brief");
    for (ms, seconds) in [(400, "1"), (1001, "2"), (2000, "2")] {
        let name = Name { kind: Kind::Session, id: ms.to_string() };
        let value = format!(r#"{{"ttl_ms":{ms}}}"#);
        put(&*store, &name, None, &value).await;
        let shown = "-o jsonpath={.spec.leaseDurationSeconds}";
        assert_eq!(
            cluster.kubectl(&format!("get lease picket.brief.session.{ms} {shown}")),
            seconds
        );
        assert_eq!(store.get(&name).await.unwrap().unwrap().value, value);
    }
}

async fn a_rotated_token_is_picked_up(cluster: &Kubernetes, account: &Path) {
    let store = open(account, "default", "jobs");
    let version = put(&*store, &shard("jobs.0"), None, "{}").await;
    let mut watch = Watch::start(store.clone()).await;
    // A new account of the same name makes the old token worthless.
    cluster.kubectl("delete serviceaccount picket");
    cluster.kubectl("create serviceaccount picket");
    until_read(&*store, false).await;
    let error = refusal(&*store).await;
    assert!(error.contains("does not accept the service account's token"), "{error}");

    cluster.kubeconfig_with("picket", &cluster.kubectl("create token picket"));
    put(&*store, &shard("jobs.0"), Some(version), "{}").await;
    watch.assert_follows(&*store).await;
}

async fn bad_settings_are_named_without_their_secrets(cluster: &Kubernetes) {
    let nowhere = open(&cluster.kubeconfig, "nowhere", "jobs");
    let error = nowhere.swap(&shard("jobs.0"), None, "{}").await.unwrap_err().0;
    assert!(error.contains(r#"namespaces "nowhere" not found"#), "{error}");

    let stranger = cluster.kubeconfig_with("stranger", "wrong-secret");
    let error = refusal(&*open(&stranger, "default", "jobs")).await;
    assert!(error.contains("does not accept") && !error.contains("secret"), "{error}");

    fs::write(&stranger, "users: [{name: a, user: {token: my-secret}}}").unwrap();
    let error = refusal(&*open(&stranger, "default", "jobs")).await;
    assert!(error.contains("kubeconfig is malformed") && !error.contains("secret"), "{error}");
}
