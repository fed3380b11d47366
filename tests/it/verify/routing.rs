//! Serialization and ordering.

use super::Case;

const REQUEST: &str = "
service: a
app: { url: 'http://127.0.0.1:8080' }
leases: { main: { shards: 8, pin: context }, other: {} }
resources:
  db: { url: 'http://db', lease: main, key: header.k, fence: gate }
  cache: { url: 'http://cache', lease: other, fence: none }
operations:
  op:
    input: { route: 'PUT /{id}' }
    owner: { lease: main, key: path.id }
    requires: { serialization: path.id }
    steps: [{ transaction: t, resource: db }]
";

const CHANNEL: &str = "
service: a
channels:
  events:
    kind: topic
    ordering: within_group
    schemas:
      Placed: { key: body.id }
      Shipped: { key: body.order.id, aliases: { body.id: body.order.id } }
operations:
  op:
    input: { channel: events, batching: none }
    owner: { assignment: exclusive, key: grouping_key }
    concurrency: 1
    requires: { serialization: body.id, ordering: body.id }
";

fn request() -> Case {
    Case::new(REQUEST, "op", "serialization")
}

/// Both requirements, over both kinds of channel.
fn channels() -> [Case; 4] {
    let [a, b] = ["serialization", "ordering"].map(|it| Case::new(CHANNEL, "op", it));
    let outbox = |case: &Case| case.with("topic", "outbox").with("within_group", "partition");
    [outbox(&a), outbox(&b), a, b]
}

#[test]
fn a_request_must_be_routed_by_exactly_the_required_key() {
    assert_eq!(request().argument(), ["request-routed", "runtime_dependent"]);
    request().with("key: path.id", "key: [path.id, query.page]").unproven("different members");
    request().with("key: path.id", "key: header.id").unproven("different members");
    request().with("    owner: { lease: main, key: path.id }\n", "").unproven("no `owner`");
}

#[test]
fn no_routing_key_passes_only_on_a_lease_with_one_shard() {
    let keyless = request().with(", key: path.id", "").with("shards: 8", "shards: 1");
    keyless.proven();
    keyless
        .with("{ lease: main }", "{ assignment: exclusive }\n    concurrency: 1")
        .unproven("no routing key");
}

#[test]
fn a_member_must_be_serial() {
    let with =
        |value| request().with("    requires", &format!("    concurrency: {value}\n    requires"));
    with("1").proven();
    with("per_key").proven();
    with("2").unproven("runs 2 invocations");
    with("unbounded").unproven("any number");
    request()
        .with("lease: main, key: path", "assignment: exclusive, key: path")
        .unproven("any number");
}

#[test]
fn every_resource_of_the_lease_must_turn_an_old_owner_away() {
    assert_eq!(request().holder("refuses old fences"), "enforced");
    assert_eq!(request().with("fence: gate", "fence: resource").holder("refuses old"), "trusted");
    let sql = request().with(
        "'http://db', lease: main, key: header.k, fence: gate",
        "'postgres://db', lease: main, fence: sql",
    );
    assert_eq!([sql.holder("refuses old"), sql.holder("picket.guard")], ["enforced", "trusted"]);
    request().with("fence: gate", "fence: none").unproven("delayed write");
    request().with("fence: gate", "fence: { query: { v: '{fence}' } }").unproven("a read does not");
    request()
        .with("lease: other", "lease: main, key: header.k")
        .unproven("delayed write to `cache`");
}

#[test]
fn every_transaction_must_commit_under_the_lease() {
    request().with(", resource: db", "").unproven("names no resource");
    request().with("resource: db", "resource: cache").unproven("does not fence");
}

#[test]
fn without_steps_the_lease_must_fence_something() {
    let stepless = request().with("    steps: [{ transaction: t, resource: db }]\n", "");
    assert_eq!(stepless.holder("writes only"), "trusted");
    stepless.with("lease: main, key: header.k", "lease: other").unproven("fences no resource");
}

#[test]
fn only_what_this_sidecar_does_is_called_enforced() {
    assert_eq!([request().holder("go to one"), request().holder("at a time")], ["enforced"; 2]);
    let assigned = request().with(
        "lease: main, key: path.id }",
        "assignment: exclusive, key: path.id }\n    concurrency: 1",
    );
    let assigned = assigned.with("shards: 8", "shards: 1");
    assert_eq!(
        [assigned.holder("go to one"), assigned.holder("at a time")],
        ["trusted", "enforced"]
    );
    for case in channels() {
        assert!(case.proven().premises.iter().all(|it| it.held_by.as_str() == "trusted"));
    }
}

#[test]
fn a_channel_must_be_keyed_by_the_required_key_in_every_admitted_schema() {
    let routes = ["outbox-routed", "outbox-routed", "subscription-routed", "subscription-routed"];
    for (case, route) in channels().iter().zip(routes) {
        assert_eq!(case.argument(), [route, "runtime_dependent"]);
        let unaliased = case.with(", aliases: { body.id: body.order.id }", "");
        unaliased.unproven("`Shipped` is keyed by `body.order.id`");
        unaliased.with("batching: none", "schemas: [Placed]").proven();
        case.with("{ key: body.id }", "{}").unproven("`Placed` has no key");
        case.with("key: body.id }", "key: [body.id, body.line] }").unproven("splits one");
        case.with("grouping_key", "body.id").unproven("does not follow the channel's key");
        case.with("exclusive", "shared").unproven("several members");
    }
}

#[test]
fn a_batch_that_keeps_its_order_is_ordered_but_not_serialized() {
    for case in channels() {
        let preserved = case.with("batching: none", "batching: preserved");
        match case.requirement {
            "ordering" => _ = preserved.proven(),
            _ => preserved.unproven("may overlap"),
        }
        case.with("batching: none", "batching: unspecified").unproven("batch");
    }
}

#[test]
fn ordering_needs_a_source_as_well_as_a_mechanism() {
    let [.., serialization, ordering] = channels();
    serialization.with("within_group", "none").proven();
    ordering.with("within_group", "none").unproven("unordered");
    ordering.with("within_group", "global").proven();
    ordering.with("within_group", "global").with("{ key: body.id }", "{}").unproven("has no key");
    let request = Case { requirement: "ordering", ..request().with("serialization", "ordering") };
    request.unproven("no order");
}

#[test]
fn ordering_through_picket_trusts_the_sender_to_wait() {
    let [.., ordering] = channels();
    assert!(!ordering.proven().premises.iter().any(|it| it.fact.contains("unanswered")));
    let routed = ordering
        .with("batching: none", "route: POST /e")
        .with("service: a", "service: a\napp: { url: 'http://app' }");
    assert_eq!(routed.holder("unanswered"), "trusted");
}

#[test]
fn an_input_that_admits_nothing_proves_everything_vacuously() {
    let requires = "idempotency: { key: body.id, result: replay }, \
                    recoverability: { key: body.id, level: resumable }, ordering";
    for requirement in
        ["serialization", "ordering", "idempotency", "result_replay", "recoverability"]
    {
        let case = Case::new(CHANNEL, "op", requirement)
            .with("exclusive", "shared")
            .with(" ordering: body", &format!(" {requires}: body"));
        assert_eq!(case.with("batching: none", "schemas: []").argument(), ["vacuous", "l0_only"]);
        assert!(!case.finding().obstacles.is_empty());
    }
}

#[test]
fn a_harmful_external_under_a_lease_is_warned_of() {
    let mails = request().with("resource: db }", "resource: db }, { external: mail }");
    mails.proven();
    assert_eq!(mails.warnings(), ["unfenced-effect"]);
    assert!(mails.with("mail }", "mail, duplicates: side_effect_free }").warnings().is_empty());
}
