//! Each form of `fence:` for HTTP.

use super::{LONG_TTL, Workers};

#[tokio::test]
async fn gate_resource_and_none_all_block_a_standby_and_stamp_the_leader() {
    for form in ["gate", "resource", "none"] {
        let workers = Workers::with(LONG_TTL, &format!("url: '$URL', fence: {form}")).await;
        let ((a, fence), b) = (workers.leader().await, workers.standby("b").await);
        workers.assert_blocked(&b).await;
        assert_eq!(workers.write(&a).await, fence, "{form}");
    }
}

#[tokio::test]
async fn a_query_template_goes_on_the_listed_writes_and_other_writes_are_unfenceable() {
    let settings = "url: '$URL', writes: ['PUT /index/_doc/{id}'], reads: [POST /index/_search], \
                    fence: { query: { version: '{fence}', version_type: external_gte } }";
    let workers = Workers::with(LONG_TTL, settings).await;
    let (a, fence) = workers.leader().await;

    workers.call(&a, "PUT", "/index/_doc/1?version=999&refresh").send().await.ok();
    workers.call(&a, "GET", "/index/_doc/1").send().await.ok();
    workers.call(&a, "POST", "/index/_search").send().await.ok();
    for call in [
        workers.call(&a, "POST", "/_bulk"),
        workers.call(&a, "DELETE", "/index/_doc/1"),
        workers.call(&a, "POST", "/index/_search/../_update"),
        workers.call(&a, "POST", "/index/_search").header("x-http-method-override", "DELETE"),
        workers.call(&a, "GET", "/index/_doc/1").header("x-http-method-override", "DELETE"),
        workers.call(&a, "GET", "/").header("connection", "upgrade").header("upgrade", "websocket"),
    ] {
        call.send().await.assert_refused(403, "unfenceable");
    }

    let targets: Vec<_> = workers.resource.arrivals().into_iter().map(|it| it.target).collect();
    let write = format!("/index/_doc/1?refresh&version={fence}&version_type=external_gte");
    assert_eq!(targets, [&write, "/index/_doc/1", "/index/_search"]);
}

#[tokio::test]
async fn a_header_template_replaces_the_applications_own_value_in_every_spelling() {
    let settings = "url: '$URL', fence: { headers: { X-Epoch: '{shard}@{fence}' } }";
    let workers = Workers::with(LONG_TTL, settings).await;
    let (a, fence) = workers.leader().await;

    workers.call(&a, "PUT", "/x").header("x-epoch", 999).header("x_epoch", 999).send().await.ok();
    let arrival = &workers.resource.arrivals()[0];
    let epochs: Vec<_> = arrival.headers.get_all("x-epoch").iter().collect();
    assert_eq!(epochs, [&format!("jobs/leader/0@{fence}")]);
    assert_eq!(arrival.header("x_epoch"), None);
}
