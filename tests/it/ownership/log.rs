//! What the log says when shards move.

use crate::support::picket::Site;

#[tokio::test]
async fn a_burst_of_moves_is_counted_with_its_reason_and_hides_no_other_lease() {
    let yaml = "
service: bank
store: { ttl: 120s, renew: 1s }
leases: { accounts: { shards: 64, pin: context }, leader: {} }";
    let a = Site::new().member("a", yaml).run().await;
    a.wait_to_hold("accounts", 64).await;
    let fence = a.wait_for_fence("leader", 0).await;
    let highest = a.held("accounts").await.into_values().max().unwrap();
    a.terminate().await;

    let log = a.log();
    for (verb, reason) in [("gained", ""), ("lost", " reason=shutdown")] {
        assert!(
            log.contains(&format!("{verb} a shard lease=leader shard=0 fence={fence}{reason}"))
        );
        let singly = log.matches(&format!("{verb} a shard lease=accounts")).count();
        let start = format!("{verb} more shards lease=accounts shards=");
        let counts = log.lines().filter(|line| line.ends_with(reason));
        let counts = counts.filter_map(|line| line.split_once(&start)?.1.split_once(' '));
        let counted: usize = counts.map(|(count, _)| count.parse::<usize>().unwrap()).sum();
        assert!(counted > 0 && singly + counted == 64, "{log}");
    }
    assert!(log.contains(&format!("fence={highest} reason=shutdown")), "{log}");
}
