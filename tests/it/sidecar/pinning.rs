//! `pin: process`: an unmodified worker's requests leave only during its one tenure.

use tokio::io::AsyncWriteExt;

use super::{LONG_TTL, SHORT_TTL, Workers, api, block_store, project_file};
use crate::support::http::{Call, Raw};
use crate::support::picket::Site;
use crate::support::resource::Resource;
use crate::support::wait::pause;

#[tokio::test]
async fn the_leaders_requests_are_stamped_by_either_way_in_and_a_standbys_are_blocked() {
    let workers = Workers::new(LONG_TTL).await;
    let ((a, fence), b) = (workers.leader().await, workers.standby("b").await);
    let local =
        |member: &super::Picket| Call::put(&format!("http://{}/x", member.host.at(27420)), "");

    workers.assert_blocked(&b).await;
    let refused = local(&b).send().await;
    refused.assert_refused(503, "not-holder");
    assert!(refused.header("retry-after").is_some() && refused.header("proxy-status").is_some());

    for call in [local(&a), workers.call(&a, "PUT", "/x"), workers.call(&a, "GET", "/x")] {
        let forged = call.header("picket-fence", 999).header("Picket_Fence", 999);
        forged.header("connection", "picket-fence").send().await.ok();
    }
    let arrivals = workers.resource.arrivals();
    assert_eq!(arrivals.len(), 3);
    for arrival in arrivals {
        assert_eq!(arrival.fence(), Some(fence));
        assert_eq!(arrival.header("picket_fence"), None);
        assert_eq!(arrival.header("picket-shard"), Some("jobs/leader/0"));
        assert_eq!(arrival.header("host"), Some(&*workers.resource.address.to_string()));
    }
}

#[tokio::test]
async fn other_traffic_passes_untouched_without_the_lease() {
    let workers = Workers::with(LONG_TTL, "url: '$URL/reports', fence: gate").await;
    let (_leader, b, other) =
        (workers.leader().await, workers.standby("b").await, Resource::start().await);

    workers.call(&b, "PUT", "/reports/1").send().await.assert_refused(503, "not-holder");
    for server in [&other, &workers.resource] {
        let call = Call::put(&format!("{}/elsewhere?a=%2f", server.url()), "body");
        assert_eq!(call.header("x-own", "1").via(b.outbound()).send().await.ok().text(), "body");
        let arrival = server.arrivals().pop().unwrap();
        let mut names: Vec<_> = arrival.headers.keys().map(|name| name.as_str()).collect();
        names.sort_unstable();
        assert_eq!(names, ["content-length", "host", "x-own"]);
        assert_eq!(arrival.target, "/elsewhere?a=%2f");
    }
}

#[tokio::test]
async fn via_gets_the_request_with_its_host_unchanged_and_is_protected_itself() {
    let workers =
        Workers::with(LONG_TTL, "url: 'http://reports.test', via: '$URL', fence: gate").await;
    let ((a, fence), b) = (workers.leader().await, workers.standby("b").await);

    Call::put("http://reports.test/x", "").via(a.outbound()).send().await.ok();
    let arrival = workers.resource.arrivals().pop().unwrap();
    assert_eq!((arrival.header("host"), arrival.fence()), (Some("reports.test"), Some(fence)));
    workers.assert_blocked(&b).await;
}

#[tokio::test]
async fn a_thawed_sidecar_sends_nothing_more_not_even_the_rest_of_an_upload() {
    let workers = Workers::new(SHORT_TTL).await;
    let ((a, old), b) = (workers.leader().await, workers.standby("b").await);
    let mut upload = workers.begin_upload(&a).await;

    a.freeze();
    assert!(b.wait_for_fence("leader", 0).await > old);
    // Both wait in the kernel, so the sidecar meets them before any of its timers.
    upload.send("later").await;
    let mut next = Raw::connect(a.host.at(27420)).await;
    next.send("PUT /next HTTP/1.1\r\nHost: reports\r\n\r\n").await;
    a.thaw();

    next.reply().await.assert_refused(503, "not-holder");
    upload.reply().await.assert_refused(502, "outcome-unknown");
    assert_eq!(workers.resource.wait_for(|it| it.cut).await.body, b"first");
    assert_eq!(workers.resource.arrivals().len(), 1);
    workers.assert_blocked(&a).await;
    assert!(workers.write(&b).await > old);
}

#[tokio::test]
async fn an_unconfirmed_renewal_cuts_an_upload_and_the_sidecar_stays_ready() {
    let workers = Workers::new(SHORT_TTL).await;
    let (a, _) = workers.leader().await;
    let mut upload = workers.begin_upload(&a).await;

    let _blocked = block_store(&workers.site);
    upload.reply().await.assert_refused(502, "outcome-unknown");
    assert_eq!(workers.resource.wait_for(|it| it.cut).await.body, b"first");
    workers.assert_blocked(&a).await;
    a.wait_for_log("lost a shard").await;
    a.ask("/readyz").send().await.ok();
    a.ask("/livez").send().await.ok();
}

#[tokio::test]
async fn release_waits_for_a_write_in_flight_and_then_hands_over() {
    let workers = Workers::new(LONG_TTL).await;
    let ((a, old), b) = (workers.leader().await, workers.standby("b").await);
    let mut upload = workers.begin_upload(&a).await;

    let release = a.spawn(&["release", "leader"]);
    let refused = async || workers.call(&a, "GET", "/x").send().await.status == 503;
    crate::support::wait::wait_until("new requests to be refused", refused).await;
    pause().await;
    assert!(b.held("leader").await.is_empty() && release.exit_status().is_none());

    upload.send("later").await;
    assert_eq!(upload.reply().await.ok().text(), "firstlater");
    assert!(release.exited().await.success());
    assert!(b.wait_for_fence("leader", 0).await > old);
    workers.assert_blocked(&a).await;

    let unknown = a.output(&["release", "laeder"]).await;
    assert!(!unknown.status.success() && unknown.stderr.contains("It has: leader"), "{unknown:?}");
}

#[tokio::test]
async fn sigterm_releases_at_once() {
    let workers = Workers::new(LONG_TTL).await;
    let ((a, old), b) = (workers.leader().await, workers.standby("b").await);
    workers.write(&a).await;

    assert!(a.terminate().await.success());
    assert!(b.wait_for_fence("leader", 0).await > old);
    assert!(a.log().contains("reason=shutdown"), "{}", a.log());
}

#[tokio::test]
async fn a_wrong_config_exits_2_before_the_store_is_touched() {
    let workers = Workers::with(LONG_TTL, "url: '$URL', fense: gate").await;
    let ended = workers.site.member("a", &workers.yaml).output(&["run"]).await;
    assert_eq!(ended.status.code(), Some(2), "{ended:?}");
    assert!(ended.stderr.contains("fense") && ended.stderr.contains("a.yaml:4"), "{ended:?}");
    assert!(!workers.site.path().join("picket.db").exists());
}

#[tokio::test]
async fn plain_tcp_is_refused_without_the_tenure_and_cut_when_it_ends() {
    let mut workers =
        Workers::with(LONG_TTL, "url: '$URL', listen: '$IP:27420', fence: none").await;
    workers.yaml = workers.yaml.replace("http://", "tcp://");
    let ((a, _), b) = (workers.leader().await, workers.standby("b").await);
    let request = "PUT /x HTTP/1.1\r\nHost: reports\r\n\r\n";

    let mut refused = Raw::connect(b.host.at(27420)).await;
    let _ = refused.stream.write_all(request.as_bytes()).await;
    assert_eq!(refused.read_to_end().await, "");
    assert!(workers.resource.arrivals().is_empty());

    let mut open = Raw::connect(a.host.at(27420)).await;
    open.send(request).await;
    open.reply().await.ok();
    assert_eq!(workers.resource.arrivals()[0].fence(), None, "the bytes pass unread");
    api(&a, "POST", "leases/leader/release", "").send().await.ok();
    let _ = open.stream.write_all(request.as_bytes()).await;
    assert_eq!(open.read_to_end().await, "");
    assert_eq!(workers.resource.arrivals().len(), 1);
}

#[tokio::test]
async fn leader_yaml_works_as_written() {
    let (site, reports) = (Site::new(), Resource::start().await);
    let yaml = project_file("config/leader.yaml");
    let gate = site.member("gate", &yaml);
    let url = gate.url();
    let moved = |member: super::Picket| member.env("PICKET_RESOURCES__REPORTS__URL", &url);
    let _gate = moved(gate).gate("reports", &reports.url(), &[]).await;
    let a = moved(site.member("a", &yaml)).run().await;
    let old = a.wait_for_fence("leader", 0).await;
    let b = moved(site.member("b", &yaml)).run().await;
    let write = |text| Call::put(&format!("{url}/report"), text);

    write("a").via(a.outbound()).send().await.ok();
    write("b").via(b.outbound()).send().await.assert_refused(503, "not-holder");
    a.terminate().await;
    b.wait_for_fence("leader", 0).await;
    write("b").via(b.outbound()).send().await.ok();
    let late = write("a").header("picket-fence", old).header("picket-shard", "reporter/leader/0");
    late.send().await.assert_refused(409, "stale-fence");
    assert_eq!(reports.value("/report").unwrap(), "b");
}
