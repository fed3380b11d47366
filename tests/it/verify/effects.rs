//! The rules by which one operation's verdict rests on another's.

use super::{Case, report};

const REQUEST: &str = "
service: a
operations:
  caller:
    input: { identity: body.id }
    requires: { idempotency: { key: body.id } }
    steps:
      - { request: call, to: target, retry: may_repeat, with: { header.Key: body.id, body.n: body.n } }
  target:
    input: { identity: header.key }
    requires:
      idempotency: { key: header.key, result: replay }
      recoverability: { key: header.key, level: guaranteed }
    steps: [{ return: { from: [] } }]
";

const MESSAGE: &str = "
service: a
channels:
  events:
    kind: topic
    schemas: { Made: { identity: body.event, aliases: { body.e: body.event } }, Other: {} }
operations:
  sender:
    input: { identity: body.id }
    requires: { idempotency: { key: body.id } }
    steps:
      - { publish: p, to: events, schema: Made, with: { body.event: body.id, body.n: body.n } }
  consumer:
    input: { channel: events, schemas: [Made], delivery: at_least_once }
    requires:
      idempotency: { key: body.e }
      recoverability: { key: body.e, level: guaranteed }
    steps: [{ external: x, duplicates: side_effect_free }]
";

fn caller() -> Case {
    Case::new(REQUEST, "caller", "idempotency")
}

fn publisher() -> Case {
    Case::new(MESSAGE, "sender", "idempotency")
}

fn outbox() -> Case {
    let step = publisher()
        .with("topic", "outbox")
        .with("publish: p,", "transaction: t, does: [{ outbox: {");
    step.with("body.n } }", "body.n } } }] }")
}

#[test]
fn a_request_is_safe_if_its_target_collapses_duplicates_under_a_stable_key() {
    assert_eq!(caller().argument(), ["steps", "l0_only"]);
    caller().with("header.Key: body.id", "header.Key: random").unproven("`random` differs");
    caller().with("header.Key: body.id, ", "").unproven("`header.key` is not sent");
    caller().with("{ return: { from: [] } }", "{ external: x }").unproven("`x` is harmful");
    caller()
        .with("      idempotency: { key: header.key, result: replay }\n", "")
        .unproven("does not declare");
}

#[test]
fn a_target_with_an_identity_must_get_the_same_payload_again() {
    let varying = caller().with("body.n: body.n", "body.n: now");
    varying.unproven("`now` differs");
    varying.with("identity: header.key", "").proven();
}

#[test]
fn a_match_on_a_request_needs_its_target_to_replay() {
    let matching = caller().with("  target:", "      - match: call\n  target:");
    matching.proven();
    matching.with(", result: replay", "").unproven("does not declare result replay");
    matching.with("from: []", "from: now").unproven("`now` differs");
    matching
        .with("identity: header.key", "")
        .with("body.n: body.n", "body.n: now")
        .unproven("`now` differs");
}

#[test]
fn a_message_is_safe_if_it_is_identified_stable_and_collapsed_by_every_consumer() {
    for case in [publisher(), outbox()] {
        case.proven();
        case.with("body.event: body.id", "body.e: body.id").proven();
        case.with("identity: body.event, ", "").unproven("`Made` has no `identity`");
        case.with("body.event: body.id, ", "").unproven("`body.event` is not sent");
        case.with("body.n: body.n", "body.n: now").unproven("`now` differs");
        case.with("{ key: body.e }", "{ key: [body.e, body.m] }").unproven("`body.m` is not sent");
        case.with("      idempotency: { key: body.e }\n", "")
            .unproven("does not declare idempotency");
        let harmful = case.with("side_effect_free", "harmful");
        harmful.unproven("`x` is harmful");
        assert_eq!(harmful.finding().obstacles[0].chain, ["sender", "consumer"]);

        let unheard = harmful.with("schemas: [Made]", "schemas: [Other]");
        unheard.proven();
        assert_eq!((case.warnings(), unheard.warnings()), (vec![], vec!["no-consumer"]));
    }
}

#[test]
fn a_keyed_commit_sends_its_outbox_once_whatever_the_consumers_do() {
    let keyed =
        outbox().with("side_effect_free", "harmful").with("does:", "commit_key: body.id, does:");
    keyed.proven();
    assert!(keyed.with("schemas: [Made]", "schemas: [Other]").warnings().is_empty());
    keyed.with("commit_key: body.id", "commit_key: [body.id, now]").unproven("`now` differs");
}

#[test]
fn guaranteed_recovery_needs_something_that_retries() {
    let requested = Case::new(REQUEST, "target", "recoverability");
    assert_eq!(requested.argument(), ["steps", "l0_only"]);
    requested.with("may_repeat", "never").unproven("nothing retries");

    let delivered = Case::new(MESSAGE, "consumer", "recoverability");
    assert_eq!(delivered.argument(), ["steps", "runtime_dependent"]);
    delivered.with("at_least_once", "at_most_once").unproven("nothing retries");
    let unsafe_retries = delivered.with("      idempotency: { key: body.e }\n", "");
    assert_eq!(unsafe_retries.warnings(), ["retries-without-idempotency"]);
}

/// `op0` calls `op1` and so on, each after `decisions` decisions, and the last does `end`.
fn chain(length: usize, decisions: usize, end: &str) -> String {
    let operation = |index: usize| {
        let next = format!("{{ request: r, to: op{}, with: {{ body.k: body.k }} }}", index + 1);
        let last = if index + 1 == length { end } else { &next };
        let decisions = "{ branch: body.k }, ".repeat(decisions);
        format!(
            "  op{index}:\n    requires: {{ idempotency: {{ key: body.k, result: replay }} }}\n    \
             steps: [{decisions}{last}, {{ return: {{ from: r }} }}]\n"
        )
    };
    format!("service: a\noperations:\n{}", String::from_iter((0..length).map(operation)))
}

#[test]
fn verdicts_on_a_cycle_and_those_that_rest_on_it_are_coinductive() {
    let marks =
        |yaml: &str| Vec::from_iter(report(yaml).requirements.iter().map(|it| it.coinductive));
    let cycle = chain(3, 0, "{ request: r, to: op1, with: { body.k: body.k } }");
    assert_eq!((report(&cycle).unproven(), marks(&cycle)), (0, vec![true; 6]));
    let line =
        chain(3, 0, "{ external: r, duplicates: identical, identity: body.k, result: stable }");
    assert_eq!((report(&line).unproven(), marks(&line)), (0, vec![false; 6]));
}

#[test]
fn one_fault_on_a_cycle_fails_all_of_it_and_is_told_once() {
    let yaml = chain(3, 0, "{ external: x }, { request: r, to: op0, with: { body.k: body.k } }");
    for operation in ["op0", "op1", "op2"] {
        Case::new(&yaml, operation, "idempotency").unproven("`x` is harmful");
        Case::new(&yaml, operation, "result_replay").proven();
    }
}

#[test]
fn a_long_chain_with_more_paths_than_could_be_listed_is_explained_briefly() {
    let report = report(&chain(100, 70, "{ external: r }"));
    assert_eq!(report.unproven(), 200);
    let chain = report.requirements[0].obstacles[0].chain.join(" ");
    assert_eq!(chain, "op0 op1 op2 op3 op4 op5 op6 op7 op8 op9 (89 more) op99");
    let far_away = report.requirements[0].obstacles[0].diagnostic.render(false);
    assert!(far_away.contains("--> picket.yaml:302:"), "{far_away}");
}
