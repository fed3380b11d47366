//! What a query template stops at a real OpenSearch, and what only the gate does.

use super::{LONG_TTL, Workers};
use crate::support::http::Call;
use crate::support::servers::OpenSearch;

#[tokio::test]
#[ignore = "needs OpenSearch: see docs/guarantees.md"]
async fn opensearch_fences_each_document_by_itself_and_the_gate_fences_them_all() {
    let server = OpenSearch::start();
    let post = |url: &str, target: &str, body: &str| {
        Call::post(&format!("{url}{target}"), body).header("content-type", "application/json")
    };
    let (bulk, update) =
        ("{\"index\":{\"_index\":\"i\",\"_id\":\"1\"}}\n{}\n", r#"{"doc":{"a":1}}"#);
    let settings = format!(
        "url: '{}', writes: ['POST /i/_doc/{{id}}'], \
         fence: {{ query: {{ version: '{{fence}}', version_type: external_gte }} }}",
        server.url
    );
    let workers = Workers::with(LONG_TTL, &settings).await;
    let ((a, old), b) = (workers.leader().await, workers.standby("b").await);
    a.terminate().await;
    let new = b.wait_for_fence("leader", 0).await;
    for _ in 0..2 {
        let written = post(&server.url, "/i/_doc/1", "{}").via(b.outbound()).send().await;
        assert_eq!(written.json()["_version"], new, "{written:?}");
    }

    // The old owner's delayed writes. Only the first is stopped, and the last two can carry no fence.
    let late = [
        ("/i/_doc/1", "{}", 409),
        ("/i/_doc/2", "{}", 201),
        ("/i/_update/1", update, 400),
        ("/_bulk", bulk, 400),
    ];
    for (path, body, status) in late {
        let target = format!("{path}?version={old}&version_type=external_gte");
        let reply = post(&server.url, &target, body).send().await;
        assert_eq!(reply.status, status, "{path}: {reply:?}");
    }
    for (path, body, _) in &late[2..] {
        let refused = post(&server.url, path, body).via(b.outbound()).send().await;
        refused.assert_refused(403, "unfenceable");
    }

    let gated = workers.yaml.replace(&settings, "url: 'http://search.test', fence: gate");
    let gate = workers.site.member("gate", &gated).gate("reports", &server.url, &[]).await;
    for (path, body, _) in late {
        let call = post(&gate.url(), path, body).header("picket-shard", "jobs/leader/0");
        call.clone().header("picket-fence", old).send().await.assert_refused(409, "stale-fence");
        call.header("picket-fence", new).send().await.ok();
    }
}
