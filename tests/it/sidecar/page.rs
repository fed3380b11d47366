//! The status page, in a real browser.

use super::safety::MARKUP;
use super::{LONG_TTL, SHARDS, Service, Workers, wait_for_spread};
use crate::support::picket::Picket;
use crate::support::process::{self, Process};

/// The page after it has run for three seconds of the browser's own time, without its script.
async fn rendered(member: &Picket) -> String {
    let profile = member.config.with_extension("profile");
    let mut chromium = process::command("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    chromium.arg(format!("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {}", member.host.ip));
    chromium.arg(format!("--user-data-dir={}", profile.display()));
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.args([
        "--virtual-time-budget=3000",
        "--dump-dom",
        &format!("http://{}/", member.admin()),
    ]);
    let chromium = Process::spawn(&mut chromium, &profile);
    assert!(chromium.exited().await.success());
    chromium.stdout().split("<script>").next().unwrap().to_owned()
}

#[tokio::test]
async fn the_page_shows_members_shards_events_refusals_and_proofs_as_text() {
    let service = Service::new(LONG_TTL, "")
        .await
        .replacing("key: path.id } }", "key: path.id }, requires: { serialization: path.id } }");
    let (a, b) = service.pair().await;
    let c = service
        .pod_from(service.site.member("c", &service.yaml).env("PICKET_MEMBER", MARKUP))
        .await;
    wait_for_spread(&[&a, &b, &c], "accounts", SHARDS).await;
    a.call("POST", "/query", "").send().await.assert_refused(400, "missing-key");

    let page = rendered(&a).await;
    for expected in [
        "<title>picket: bank</title>",
        "s left on the session",
        "2 of 6 shards held here",
        "a (this one)",
        &format!("<td>{}</td>", b.inbound()),
        "&lt;img src=x onerror=",
        "<td>rebalanced</td>",
        "<td>missing-key</td><td>1</td>",
        "<td>revise</td><td>serialization</td><td><span class=\"proven\">",
    ] {
        assert!(page.contains(expected), "no {expected:?} in:\n{page}");
    }
    assert_eq!(page.matches(r#"title="shard "#).count(), SHARDS as usize + 1);
    assert!(!page.contains("<img") && !page.contains("does not answer"), "{page}");
}

#[tokio::test]
async fn a_gates_page_shows_its_marks() {
    let workers = Workers::new(LONG_TTL).await;
    let gate = workers
        .site
        .member("gate", &workers.yaml)
        .gate("reports", &workers.resource.url(), &[])
        .await;
    let (_leader, fence) = workers.leader().await;
    let write = crate::support::http::Call::put(&format!("{}/x", gate.url()), "");
    write.header("picket-fence", fence).send().await.ok();

    let page = rendered(&gate).await;
    assert!(page.contains(&format!("<td>leader/0</td><td>{fence}</td><td>serving</td>")), "{page}");
}
