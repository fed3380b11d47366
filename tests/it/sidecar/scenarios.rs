//! Real handlers that read, modify and write a counter behind the gate, through the worst moments.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;
use http::Method;
use picket::fence::shard_of;

use super::examples::{Counters, SHARDS, add};
use super::{LONG_TTL, SHORT_TTL, wait_for_spread};
use crate::support::wait::{pause, wait_until};

#[tokio::test]
async fn a_frozen_handler_whose_pod_wins_the_shard_again_cannot_write_and_is_not_overtaken() {
    let counters = Counters::new(SHORT_TTL).await;
    let (a, shard) = (counters.sidecar("a").await, shard_of(b"hot", SHARDS));
    let app = counters.app(&a).await;
    add(&a.url(), "hot").send().await.ok();
    let old = a.wait_for_fence("counters", shard).await;

    // The whole pod freezes, between the handler's read and its write.
    let read = counters.ledger.hold("/");
    let frozen = add(&a.url(), "hot").spawn();
    counters.ledger.wait_for(|it| it.complete && it.applied.is_none()).await;
    app.freeze();
    drop(read);
    pause().await;
    a.freeze();

    let b = counters.sidecar("b").await;
    let _other_app = counters.app(&b).await;
    b.wait_for_fence("counters", shard).await;
    assert_eq!(add(&b.url(), "hot").send().await.text(), "2\n");
    assert_eq!(add(&b.url(), "hot").send().await.text(), "3\n");
    b.terminate().await;
    a.thaw();
    let fresh = a.wait_for_fence("counters", shard).await;
    assert!(fresh > old);

    let next = add(&a.url(), "hot").spawn();
    a.wait_for_metric(r#"picket_queue_depth{lease="counters"}"#, 1.0).await;
    pause().await;
    assert_eq!(a.metric(r#"picket_invocations_total{lease="counters"}"#).await, 2.0);

    app.thaw();
    let refused = frozen.await.unwrap();
    assert_eq!((refused.status, &refused.json()["code"]), (409, &"revoked".into()));
    assert_eq!(next.await.unwrap().text(), "4\n");
    assert_eq!(counters.ledger.arrivals().pop().unwrap().fence(), Some(fresh));
}

#[tokio::test]
async fn a_rolling_restart_under_load_fails_no_request_and_overlaps_or_loses_no_update() {
    const KEYS: [&str; 6] = ["k0", "k1", "k2", "k3", "k4", "k5"];
    let counters = Counters::new(LONG_TTL).await;
    let (mut members, mut apps) = (Vec::new(), Vec::new());
    for name in ["a", "b", "c"] {
        let member = counters.sidecar(name).await;
        apps.push(counters.app(&member).await);
        members.push(member);
    }
    let urls: Vec<_> = members.iter().map(|member| member.url()).collect();
    // As a load balancer does, the callers leave out the member that is being replaced.
    let (left_out, done) = (Cell::new(None), Cell::new(false));
    let acknowledged = RefCell::new(Vec::new());

    let caller = async |number: usize| {
        let key = KEYS[number % KEYS.len()];
        for member in (0..3).cycle().skip(number).take_while(|_| !done.get()) {
            if left_out.get() != Some(member) {
                let value = add(&urls[member], key).send().await.ok().text();
                acknowledged.borrow_mut().push((key, value));
            }
        }
    };
    let under_load = async || {
        let enough = acknowledged.borrow().len() + 40;
        wait_until("more requests", async || acknowledged.borrow().len() >= enough).await;
    };
    let roll = async {
        for index in 0..3 {
            wait_for_spread(&members.iter().collect::<Vec<_>>(), "counters", SHARDS).await;
            under_load().await;
            left_out.set(Some(index));
            assert!(members[index].terminate().await.success());
            apps[index].terminate().await;
            under_load().await;
            members[index].restart().await;
            left_out.set(None);
            apps[index] = counters.app(&members[index]).await;
        }
        wait_for_spread(&members.iter().collect::<Vec<_>>(), "counters", SHARDS).await;
        under_load().await;
        done.set(true);
    };
    tokio::join!(roll, join_all((0..2 * KEYS.len()).map(caller)));

    let (arrivals, acknowledged) = (counters.ledger.arrivals(), acknowledged.into_inner());
    for key in KEYS {
        let path = format!("/counters/{key}");
        let count = acknowledged.iter().filter(|(it, _)| *it == key).count();
        assert_eq!(counters.ledger.value(&path), Some(format!("{count}\n")), "an update was lost");
        let history: Vec<_> = arrivals.iter().filter(|it| it.target == path).collect();
        let methods: Vec<_> = history.iter().map(|it| &it.method).collect();
        assert_eq!(methods, [&Method::GET, &Method::PUT].repeat(count), "handlers overlapped");
        assert!(history.is_sorted_by_key(|it| it.fence().unwrap()));
        assert!(history[0].fence() < history.last().unwrap().fence(), "{key} never moved");
    }
}
