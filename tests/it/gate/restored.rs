//! A store that goes back while no member runs, so that only the gate can know.

use std::time::Instant;

use picket::ownership::records::SessionId;

use super::{Scene, yaml};

impl Scene {
    /// The next write gets `version`.
    fn rewind_store(&self, version: u64) {
        let store = rusqlite::Connection::open(self.site.path().join("picket.db")).unwrap();
        store.busy_timeout(crate::support::wait::PATIENCE).unwrap();
        store.execute("UPDATE picket_counter SET version = ? - 1", [version as i64]).unwrap();
    }
}

#[tokio::test]
async fn a_fence_that_is_granted_twice_serves_neither_holder() {
    for restarts in [false, true] {
        let mut scene = Scene::start("").await;
        let fence = scene.grant().await;
        scene.put(fence, "/x", "first").send().await.ok();

        if restarts {
            scene.gate.kill().await;
        }
        scene.rewind_store(fence);
        assert_eq!(scene.write_shard(0, Some(SessionId(2))).await, fence);
        if restarts {
            scene.gate.restart().await;
        }
        // An unseen fence makes the gate read the store.
        scene.get(fence + 100, "/x").send().await.assert_refused(403, "unknown-fence");
        scene.put(fence, "/x", "second").send().await.assert_refused(409, "stale-fence");
        scene.gate.wait_for_log("store.fence_offset").await;
        scene.put(scene.grant().await, "/x", "third").send().await.ok();
    }
}

#[tokio::test]
async fn a_deleted_store_takes_no_gate_back_and_the_offset_in_its_log_mends_it() {
    let mut scene = Scene::start("").await;
    scene.rewind_store(1000);
    let old = scene.grant().await;
    scene.put(old, "/x", "old").send().await.ok();
    scene.gate.kill().await;
    for suffix in ["", "-wal", "-shm"] {
        std::fs::remove_file(scene.site.path().join(format!("picket.db{suffix}"))).unwrap();
    }

    let mut member = scene.site.member("a", &scene.yaml).run().await;
    let low = member.wait_for_fence("accounts", 0).await;
    assert!(low < old);
    scene.gate.restart().await;
    for fence in [low, old] {
        scene.put(fence, "/x", "new").send().await.assert_refused(403, "unknown-fence");
    }
    scene.gate.wait_for_log(&format!("Add {old} or more to store.fence_offset")).await;
    assert_eq!(scene.resource.arrivals().len(), 1);

    member.terminate().await;
    for picket in [&mut member, &mut scene.gate] {
        picket.write_config(&format!("{}store: {{ fence_offset: {old} }}", scene.yaml));
        picket.restart().await;
    }
    scene.put(member.wait_for_fence("accounts", 0).await, "/x", "new").send().await.ok();
}

#[tokio::test]
async fn a_wrong_offset_is_forgotten_after_a_trial_and_otherwise_with_the_file_that_the_log_names()
{
    for flags in [&["--observe"][..], &[]] {
        let right = yaml(1, "");
        let mut scene = Scene::with(format!("{right}store: {{ fence_offset: 1000 }}"), flags).await;
        let fence = scene.grant().await;
        scene.put(fence + 1000, "/x", "").send().await.ok();
        scene.gate.wait_for_metric(r#"picket_gate_passed_total{resource="ledger"}"#, 1.0).await;
        scene.gate.terminate().await;

        let began = Instant::now();
        let gate = scene.site.member("gate", &right);
        scene.gate = gate.gate("ledger", &scene.resource.url(), &[]).await;
        if flags.is_empty() {
            for _ in 0..5 {
                scene.put(fence, "/x", "").send().await.assert_refused(403, "unknown-fence");
            }
            scene.gate.terminate().await;
            let log = scene.gate.log();
            let advice: Vec<_> = log.split("stop the gate and delete ").skip(1).collect();
            assert!(advice.len() as u64 <= 1 + began.elapsed().as_secs() / 10, "{log}");
            let file = advice[0].split_once(" instead").unwrap().0;
            std::fs::remove_file(scene.site.path().join(file)).unwrap();
            scene.gate.restart().await;
        }
        scene.put(fence, "/x", "").send().await.ok();
    }
}
