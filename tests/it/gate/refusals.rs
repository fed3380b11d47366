//! What the gate turns away, and what it lets through.

use std::fs;
use std::time::Instant;

use futures_util::future::join_all;
use picket::ownership::records::SessionId;

use super::{KEYED, Scene, stamp, yaml};
use crate::support::http::Call;
use crate::support::picket::Site;
use crate::support::wait::wait_until;

#[tokio::test]
async fn only_the_newest_grant_reaches_the_resource() {
    let scene = Scene::start("").await;
    let old = scene.grant().await;
    scene.put(old, "/x", "old").send().await.ok();
    let new = scene.grant().await;
    scene.put(new, "/x", "new").h2c().send().await.ok();

    scene.put(old, "/x", "late").send().await.assert_refused(409, "stale-fence");
    scene.get(old, "/x").h2c().send().await.assert_refused(409, "stale-fence");
    scene.put(i64::MAX as u64, "/x", "forged").send().await.assert_refused(403, "unknown-fence");
    assert_eq!(scene.get(new, "/x").send().await.text(), "new");
    assert_eq!(scene.resource.arrivals().len(), 3);
    assert_eq!(scene.gate.metric(r#"picket_gate_passed_total{resource="ledger"}"#).await, 3.0);
    assert!(scene.gate.log().contains("stale-fence"));
}

#[tokio::test]
async fn a_release_shuts_the_old_owner_out_before_anybody_else_has_written() {
    let scene = Scene::start("").await;
    let old = scene.grant().await;
    scene.put(old, "/x", "1").send().await.ok();
    let release = scene.write_shard(0, None).await;
    let released = async || scene.gate.status().await["marks"][0]["granted"] == false;
    wait_until("the gate to follow the store", released).await;
    for fence in [old, release] {
        scene.put(fence, "/x", "2").send().await.assert_refused(409, "stale-fence");
    }
}

#[tokio::test]
async fn a_restarted_gate_knows_the_marks_and_applies_the_offset() {
    let mut scene = Scene::with(yaml(1, "") + "store: { fence_offset: 1000 }", &[]).await;
    let [old, new] = [scene.grant().await, scene.grant().await];
    scene.gate.restart().await;
    for stale in [old + 1000, new] {
        scene.put(stale, "/x", "").send().await.assert_refused(409, "stale-fence");
    }
    scene.put(new + 1000, "/x", "").send().await.ok();
}

#[tokio::test]
async fn every_kind_of_write_needs_a_fence_and_no_read_does() {
    let scene = Scene::start("reads: [POST /search]").await;
    for write in [
        scene.call("PUT", "/x", "1"),
        scene.call("DELETE", "/x", ""),
        scene.call("POST", "/search/../x", "1"),
        scene.call("PUT", "/x", "1").header("picket_fence", scene.grant().await),
        scene.call("GET", "/x", "").header("x-http-method-override", "DELETE"),
        scene.call("GET", "/x", "").header("connection", "upgrade").header("upgrade", "websocket"),
    ] {
        write.send().await.assert_refused(428, "unfenced");
    }
    assert!(scene.resource.arrivals().is_empty());
    scene.call("POST", "/search", "q").send().await.ok();
    assert_eq!(scene.call("GET", "/search", "").send().await.text(), "q");
}

#[tokio::test]
async fn a_doubled_malformed_or_foreign_stamp_is_refused() {
    let scene = Scene::start("").await;
    let fence = scene.grant().await;
    let put = || scene.call("PUT", "/x", "1");
    for malformed in [
        scene.put(fence, "/x", "1").header("picket-fence", fence),
        scene.put(fence, "/x", "1").header("picket-shard", "bank/accounts/0"),
        put().header("picket-fence", format!("{fence}, {fence}")),
        put().header("picket-fence", format!("0{fence}")),
        put().header("picket-fence", u64::MAX),
    ] {
        malformed.send().await.assert_refused(400, "bad-request");
    }
    for shard in ["bank/accounts/1", "bank/accounts/00", "bank/other/0", "other/accounts/0"] {
        let foreign = put().header("picket-fence", fence).header("picket-shard", shard);
        foreign.send().await.assert_refused(409, "wrong-shard");
    }
    assert!(scene.resource.arrivals().is_empty());
}

#[tokio::test]
async fn the_stamp_goes_on_to_the_resource_and_a_context_does_not() {
    let scene = Scene::start("").await;
    let fence = scene.grant().await;
    let put = scene.put(fence, "/x", "1").header("picket-tenant", "t").header("picket_fence", 99);
    put.header("picket-context", "c").header("baggage", "picket=c,a=1").send().await.ok();
    let arrival = &scene.resource.arrivals()[0];
    let names = ["picket-shard", "picket-tenant", "baggage", "picket-context", "picket_fence"];
    let expected = [Some("bank/accounts/0"), Some("t"), Some("a=1"), None, None];
    assert_eq!((arrival.fence(), names.map(|name| arrival.header(name))), (Some(fence), expected));
}

#[tokio::test]
async fn a_fence_counts_only_for_the_keys_of_its_shard() {
    let scene = Scene::with(yaml(8, KEYED), &[]).await;
    let (own, other) = (scene.account_in(3), scene.account_in(4));
    let fence = scene.write_shard(3, Some(SessionId(1))).await;
    let put = |path: &str, shard| stamp(scene.call("PUT", path, "1"), shard, fence).send();
    put(&other, 3).await.assert_refused(409, "wrong-shard");
    put(&other, 4).await.assert_refused(403, "unknown-fence");
    put("/elsewhere", 3).await.assert_refused(400, "missing-key");
    put(&format!("{own}/../..{other}"), 3).await.assert_refused(400, "ambiguous-request");
    assert!(scene.resource.arrivals().is_empty());
    put(&own, 3).await.ok();
}

#[tokio::test]
async fn a_tenant_writes_only_under_its_own_path() {
    let tenants = "tenants: { header: { name: x-tenant, from: [127.0.0.0/8] } }";
    let scene = Scene::with(yaml(1, "route: '/{tenant}'") + tenants, &[]).await;
    let put = scene.put(scene.grant().await, "/acme/x", "1");
    put.clone().send().await.assert_refused(403, "forbidden");
    put.clone().header("picket-tenant", "other").send().await.assert_refused(403, "forbidden");
    assert!(scene.resource.arrivals().is_empty());
    put.header("picket-tenant", "acme").send().await.ok();
}

#[tokio::test]
async fn a_flood_of_forged_fences_neither_floods_the_store_nor_locks_the_owner_out() {
    let scene = Scene::start("").await;
    let reads = || scene.gate.metric("picket_gate_store_reads_total");
    let (before, began) = (reads().await, Instant::now());
    let forger = async |first: u64| {
        for fence in first..first + 5 {
            scene.put(fence, "/x", "").send().await.assert_refused(403, "unknown-fence");
        }
    };
    let owner = async { scene.put(scene.grant().await, "/x", "1").send().await.ok() };
    tokio::join!(join_all((1..100).map(|n| forger(n * 1000))), owner);
    let rounds = reads().await - before;
    assert!(rounds <= 5.0 + began.elapsed().as_secs_f64() * 21.0, "{rounds} rounds");
}

#[tokio::test]
async fn while_the_store_is_down_reads_pass_and_unchecked_fences_do_not() {
    let scene = Scene::with(yaml(1, "") + "store: sqlite:later/picket.db", &[]).await;
    assert_eq!(scene.gate.metric("picket_gate_store_up").await, 0.0);
    assert_eq!(scene.call("GET", "/x", "").send().await.status, 404);
    scene.put(1, "/x", "1").send().await.assert_refused(502, "unreachable");
    fs::create_dir(scene.site.path().join("later")).unwrap();
    scene.put(scene.grant().await, "/x", "1").send().await.ok();
}

#[tokio::test]
async fn an_observing_gate_passes_everything_and_counts_what_it_would_refuse() {
    let scene = Scene::with(yaml(1, ""), &["--observe"]).await;
    let [old, new] = [scene.grant().await, scene.grant().await];
    scene.put(new, "/x", "new").send().await.ok();
    scene.gate.wait_for_metric(r#"picket_gate_passed_total{resource="ledger"}"#, 1.0).await;
    for (code, call) in [
        ("stale-fence", scene.put(old, "/x", "stale-fence")),
        ("unknown-fence", scene.put(new + 100, "/x", "unknown-fence")),
        ("unfenced", scene.call("PUT", "/x", "unfenced")),
    ] {
        let series = format!(r#"picket_gate_observed_total{{code="{code}"}}"#);
        assert_eq!(scene.gate.metric(&series).await, 0.0);
        assert_eq!(call.send().await.ok().text(), code);
        scene.gate.wait_for_metric(&series, 1.0).await;
        scene.gate.wait_for_log(code).await;
    }
}

#[tokio::test]
async fn a_wrong_command_line_exits_2_and_names_the_cause() {
    let gate = Site::new().member("gate", &yaml(1, ""));
    let listen = gate.inbound().to_string();
    let elsewhere = format!("http://{}", gate.host.at(27420));
    for (resource, upstream, cause) in [
        ("leger", elsewhere.clone(), "[ledger]"),
        ("ledger", gate.url(), "the gate itself"),
        ("ledger", elsewhere + "/path", "remove the path"),
    ] {
        let ended =
            gate.output(&["gate", resource, "--listen", &listen, "--upstream", &upstream]).await;
        assert!(ended.status.code() == Some(2) && ended.stderr.contains(cause), "{ended:?}");
    }
}

#[tokio::test]
async fn a_write_to_a_resource_that_is_down_was_not_sent_and_holds_nobody_up() {
    let scene = Scene::start("max_request_time: 1h").await;
    scene.gate.terminate().await;
    let nobody = format!("http://{}:27421", scene.resource.address.ip());
    let gate = scene.site.member("gate", &scene.yaml).gate("ledger", &nobody, &[]).await;
    for _ in 0..2 {
        let put = stamp(Call::put(&format!("{}/x", gate.url()), "1"), 0, scene.grant().await);
        put.send().await.assert_refused(502, "unreachable");
    }
}
