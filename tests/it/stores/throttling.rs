//! An API server whose priority and fairness has no seat left for service accounts.

use picket::store::Kind;

use super::kubernetes::open;
use crate::support::picket::Site;
use crate::support::process::{self, Process};
use crate::support::servers::{Kubernetes, command, output};
use crate::support::wait::{wait_for, wait_until};

/// A level with no shares still runs one request at a time.
const CRAMPED: &str = "
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: { name: cramped }
spec:
  type: Limited
  limited: { nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: { type: Reject } }
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: { name: cramped }
spec:
  priorityLevelConfiguration: { name: cramped }
  matchingPrecedence: 1000
  rules:
    - subjects: [{ kind: Group, group: { name: 'system:serviceaccounts' } }]
      resourceRules: [{ apiGroups: ['*'], resources: [leases], verbs: ['*'], namespaces: ['*'] }]
";

/// The chart's objects for the service account of that name.
fn install(cluster: &Kubernetes, account: &str, flow_schema: bool) {
    let helm = format!(
        "{}/helm template {account} {}/charts/picket --no-hooks --set workload=None,\
         serviceAccount.name={account},picket.config.service=busy,picket.flowSchema.create={flow_schema}",
        Kubernetes::BIN,
        env!("CARGO_MANIFEST_DIR"),
    );
    cluster.apply(&output(&mut command(&helm)).unwrap());
}

pub async fn costs_the_lease_until_the_charts_flow_schema_is_there(cluster: &Kubernetes) {
    let [token, rival] = ["member", "rival"].map(|account| {
        cluster.kubectl(&format!("create serviceaccount {account}"));
        install(cluster, account, false);
        cluster.kubectl(&format!("create token {account}"))
    });
    let site = Site::new();
    let yaml =
        "service: busy\nstore: { url: kubernetes, ttl: 3s }\nleases: { jobs: { pin: context } }";
    let kubeconfig = cluster.kubeconfig_with("member", &token);
    let member = site.member("a", yaml).env("KUBECONFIG", kubeconfig.display()).run().await;
    let before = member.wait_for_fence("jobs", 0).await;

    cluster.apply(CRAMPED);
    // A body that never ends keeps the seat.
    let mut curl = process::command("curl");
    curl.args(["--http1.1", "--json", "{", "-H", "Content-Length: 9", "--max-time", "15"]);
    curl.args(["--retry", "100", "--retry-delay", "1", "--retry-all-errors", "--fail"]);
    curl.args(cluster.curl(&rival, "/apis/coordination.k8s.io/v1/namespaces/default/leases"));
    let _hog = Process::spawn(&mut curl, &site.path().join("hog"));
    member.wait_for_log("give picket a FlowSchema").await;
    wait_until("the lease to be lost", async || member.held("jobs").await.is_empty()).await;
    member.ask("/readyz").send().await.ok();

    install(cluster, "member", true);
    let served = r#"dispatched_requests_total{flow_schema="picket.default.member""#;
    let is_served = async || cluster.kubectl("get --raw /metrics").contains(served);
    wait_until("the FlowSchema to be used", is_served).await;
    assert!(member.wait_for_fence("jobs", 0).await > before);

    // Others are throttled still. A client that obeyed Retry-After by itself would only time out.
    let other = open(&cluster.kubeconfig_with("rival", &rival), "default", "busy");
    let error = wait_for("a refusal", async || other.list(Kind::Shard).await.err()).await;
    assert!(error.0.contains("429 Too Many Requests"), "{error}");
}
