//! Stable values, and the rules that look at one operation alone.

use super::Case;

const IDEMPOTENCY: &str = "idempotency";
const REPLAY: &str = "result_replay";
const RECOVERY: &str = "recoverability";

fn case(requirement: &'static str, steps: &str) -> Case {
    let yaml = format!(
        "
service: a
leases: {{ main: {{}} }}
resources:
  db: {{ url: 'http://db', lease: main, fence: gate }}
  log: {{ url: 'http://log', lease: main, fence: gate }}
operations:
  op:
    input: {{ identity: [header.id] }}
    requires:
      idempotency: {{ key: [header.id], result: replay }}
      recoverability: {{ key: [header.id], level: resumable }}
    steps: [{steps}]
"
    );
    Case::new(&yaml, "op", requirement)
}

#[test]
fn an_empty_program_proves_what_a_missing_one_does_not() {
    for requirement in [IDEMPOTENCY, REPLAY, RECOVERY] {
        assert_eq!(case(requirement, "").argument(), ["steps", "l0_only"]);
        case(requirement, "").with("    steps: []\n", "").unproven("no `steps`");
    }
}

#[test]
fn an_identity_within_the_key_makes_all_but_headers_stable() {
    let branch = case(IDEMPOTENCY, "{ branch: [header.ID, body.a, path.b, query.c] }");
    branch.proven();
    branch.with("query.c", "header.c").unproven("`header.c` may differ");
    let one = branch.with(", path.b, query.c", "");
    one.with("identity: [header.id]", "").unproven("`body.a` may differ");
    one.with("identity: [header.id]", "identity: [header.id, body.v]")
        .unproven("`body.a` may differ");
    for volatile in ["now", "random", "fence", "unknown"] {
        one.with("body.a", volatile).unproven("differs between attempts");
    }
}

#[test]
fn a_transaction_is_retry_safe_if_keyed_or_naturally_replayable() {
    let natural = case(
        IDEMPOTENCY,
        "{ transaction: t, does: [{ read: r }, { update: { where: body.a, from: body.b } }] }",
    );
    natural.proven();
    for (old, new, fact) in [
        ("from: body.b", "from: t.r", "read afresh"),
        ("where: body.a", "where: now", "`now` differs"),
        ("update", "insert", "insert again"),
        ("update", "delete", "delete again"),
    ] {
        let twin = natural.with(old, new);
        twin.unproven(fact);
        twin.with("does", "commit_key: header.id, does").proven();
        twin.with("does", "commit_key: random, does").unproven("`random` differs");
    }
    natural.with("does", "commit_key: random, does").proven();
}

#[test]
fn an_unkeyed_update_must_not_be_followed_by_a_keyed_write_to_its_resource() {
    let first = "{ transaction: first, resource: db, does: [{ update: { from: [] } }] }";
    let second =
        "{ transaction: second, resource: log, commit_key: header.id, does: [{ delete: {} }] }";
    let apart = case(IDEMPOTENCY, &format!("{first}, {second}"));
    apart.proven();
    for (old, new) in
        [("resource: log", "resource: db"), ("resource: log, ", ""), ("resource: db, ", "")]
    {
        apart.with(old, new).unproven("repeat `first` and skip the keyed `second`");
        apart.with(old, new).with("delete", "insert").proven();
    }
    let second = second.replace("log", "db");
    case(IDEMPOTENCY, &format!("{second}, {first}")).proven();
    case(IDEMPOTENCY, &format!("{{ branch: [], then: [{first}], else: [{second}] }}")).proven();
    case(IDEMPOTENCY, &format!("{{ branch: [], then: [{first}, complete] }}, {second}")).proven();
    case(IDEMPOTENCY, &format!("{{ branch: [], then: [{first}] }}, {second}"))
        .unproven("skip the keyed");
}

#[test]
fn an_output_is_stable_if_the_commit_is_keyed_or_it_can_be_worked_out_again() {
    let derived = case(
        REPLAY,
        "{ transaction: t, does: [{ read: r }], outputs: { o: body.a } }, { return: { from: t.o } }",
    );
    derived.proven();
    derived.with("{ read: r }", "{ insert: {} }").unproven("insert again");
    let read = derived.with("o: body.a", "o: t.r");
    read.unproven("read afresh");
    read.with("does", "commit_key: header.id, does").proven();
}

#[test]
fn an_external_is_safe_to_repeat_if_harmless_or_identical_over_a_stable_identity() {
    let identical = case(IDEMPOTENCY, "{ external: x, duplicates: identical, identity: body.a }");
    identical.proven();
    identical.with("body.a", "random").unproven("`random` differs");
    identical.with(", identity: body.a", "").unproven("no `identity`");
    identical.with("duplicates: identical, ", "").unproven("harmful");
    identical.with("identical, identity: body.a", "side_effect_free").proven();
}

#[test]
fn a_match_on_an_external_needs_its_result_to_be_stable() {
    let steps = "{ external: x, duplicates: side_effect_free, result: stable, identity: body.a }, { match: x }";
    case(IDEMPOTENCY, steps).proven();
    case(IDEMPOTENCY, steps).with("result: stable, ", "").unproven("another result");
    case(IDEMPOTENCY, steps).with(", identity: body.a", "").unproven("no `identity`");
}

#[test]
fn replay_looks_only_at_paths_that_return() {
    let steps = "{ branch: body.a, then: [{ return: { from: body.b } }] }, { branch: now }, { external: x }";
    case(REPLAY, steps).proven();
    case(REPLAY, steps).with("body.b", "now").unproven("`now` differs");
    case(REPLAY, steps).with("body.a", "random").unproven("`random` differs");
    case(REPLAY, steps).with("{ external: x }", "{ return: {} }").unproven("`now` differs");
}

#[test]
fn only_a_final_transaction_may_be_unsafe_to_resume() {
    let insert = "{ transaction: t, does: [{ insert: {} }] }";
    case(RECOVERY, &format!("{{ branch: now }}, {{ external: x }}, {insert}")).proven();
    case(RECOVERY, &format!("{{ branch: [], then: [{insert}] }}, complete")).proven();
    for after in ["{ return: {} }", "{ external: x }", "{ branch: [] }"] {
        case(RECOVERY, &format!("{insert}, {after}")).unproven("insert again");
    }
}

#[test]
fn resuming_needs_each_output_that_more_than_a_decision_uses() {
    let steps = "{ transaction: t, does: [{ read: r }], outputs: { o: t.r } }, { branch: t.o }";
    case(RECOVERY, steps).proven();
    for user in [
        "{ return: { from: t.o } }",
        "{ external: x, identity: t.o }",
        "{ request: r, to: op, with: { body.a: t.o } }",
        "{ transaction: u, does: [{ insert: { from: t.o } }] }",
    ] {
        let used = case(RECOVERY, steps).with("{ branch: t.o }", user);
        used.unproven("read afresh");
        used.with("transaction: t,", "transaction: t, commit_key: header.id,").proven();
    }
}

#[test]
fn a_commit_key_that_is_too_coarse_or_absent_is_warned_of() {
    let keyed = case(
        IDEMPOTENCY,
        "{ transaction: t, commit_key: header.id, does: [{ update: { from: [] } }] }",
    );
    assert!(keyed.warnings().is_empty());
    for (twin, code) in [
        (keyed.with("commit_key: header.id", "commit_key: body.a"), "coarse-commit-key"),
        (keyed.with("commit_key: header.id, ", ""), "blind-overwrite"),
    ] {
        twin.proven();
        assert_eq!(twin.warnings(), [code]);
    }
}
