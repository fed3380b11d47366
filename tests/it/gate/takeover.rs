//! The gate with real sidecars.

use crate::support::http::{Call, Raw};
use crate::support::picket::Site;
use crate::support::resource::Resource;

#[tokio::test]
async fn after_a_takeover_the_old_leaders_delayed_write_is_rejected() {
    let (site, resource) = (Site::new(), Resource::start().await);
    let leader = include_str!("../../../config/leader.yaml");
    // The gate shares its name, and so its state_dir, with the first sidecar.
    let gate = site.member("a", leader);
    let (url, yaml) =
        (format!("{}/report", gate.url()), leader.replace("http://127.0.0.1:7420", &gate.url()));
    let member = |name| site.member(name, &yaml).env("PICKET_STORE__TTL", "4s");
    let a = member("a").run().await;
    let gate = gate.gate("reports", &resource.url(), &[]).await;
    let old = a.wait_for_fence("leader", 0).await;
    let b = member("b").run().await;
    Call::put(&url, "a").via(a.outbound()).send().await.ok();

    // The same write once more, of which the network holds back the last bytes.
    let shard = resource.arrivals()[0].header("picket-shard").unwrap().to_owned();
    let mut delayed = Raw::connect(gate.inbound()).await;
    let stamp = format!("Picket-Fence: {old}\r\nPicket-Shard: {shard}");
    delayed.send(format!("PUT /report HTTP/1.1\r\nHost: reports\r\n{stamp}\r\n")).await;
    a.freeze();
    assert!(b.wait_for_fence("leader", 0).await > old);
    Call::put(&url, "b").via(b.outbound()).send().await.ok();

    a.thaw();
    Call::put(&url, "a").via(a.outbound()).send().await.assert_refused(503, "not-holder");
    delayed.send("Content-Length: 1\r\n\r\na").await;
    delayed.reply().await.assert_refused(409, "stale-fence");
    assert_eq!((resource.value("/report").unwrap().as_str(), resource.arrivals().len()), ("b", 2));
}

#[tokio::test]
async fn a_gate_with_another_shard_count_than_the_sidecars_refuses_to_start() {
    let mut scene = super::Scene::with(super::yaml(4, super::KEYED), &[]).await;
    let sidecar = scene.site.member("a", &scene.yaml).run().await;
    sidecar.wait_to_hold("accounts", 4).await;
    scene.gate.restart().await;
    scene.gate.kill().await;
    scene.gate.write_config(&super::yaml(2, super::KEYED));
    let ended = scene.refused_gate(&scene.gate).await;
    assert!(ended.status.code() == Some(1) && ended.stderr.contains("4 shards"), "{ended:?}");
}

#[tokio::test]
async fn a_gate_serves_listen_admin_unless_a_sidecar_with_the_same_config_has_it() {
    let (site, resource) = (Site::new(), Resource::start().await);
    let member = site.member("a", &super::yaml(1, "")).run().await;
    let (listen, upstream) = (member.host.at(27430).to_string(), resource.url());
    let arguments = ["gate", "ledger", "--listen", &listen, "--upstream", &upstream];
    let beside = member.spawn(&arguments);
    beside.wait_for_log("the gate of ledger").await;
    assert!(beside.log().contains("serving no metrics"));
    assert_eq!(Call::get(&format!("http://{listen}/x")).send().await.status, 404);

    assert!(beside.terminate().await.success() && member.terminate().await.success());
    assert_eq!(member.start(&arguments).await.status().await["resource"], "ledger");
}
