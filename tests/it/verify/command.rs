//! `picket check` as a user runs it. Snapshots hold what it prints.

use std::fs;
use std::path::Path;

use insta::assert_snapshot;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::config::{edit, picket};
use crate::support::picket::Site;

const ORDERS: &str = include_str!("../../../config/orders.yaml");
const BILLING: &str = include_str!("../../../config/billing.yaml");

fn folder(orders: &str, billing: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("picket.yaml"), orders).unwrap();
    fs::write(folder.path().join("billing.yaml"), billing).unwrap();
    folder
}

#[track_caller]
fn check(folder: &TempDir, flags: &[&str], status: i32) -> String {
    let (code, stdout, stderr) = picket(folder.path(), &[&["check"], flags].concat(), &[]);
    assert_eq!((code, &*stderr), (status, ""), "{stdout}");
    stdout
}

#[test]
fn every_example_config_checks_clean() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let files: Vec<_> = fs::read_dir(&examples).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(files.len() >= 4);
    for file in files {
        let (code, stdout, stderr) =
            picket(&examples, &["check", "-c", file.to_str().unwrap()], &[]);
        assert_eq!(code, 0, "{stdout}{stderr}");
        assert!(!stdout.contains("warning"), "{stdout}");
    }
}

#[test]
fn a_proof_lists_its_premises() {
    let folder = folder(ORDERS, BILLING);
    assert_snapshot!("proofs", check(&folder, &[], 0));
    assert_snapshot!("graph", check(&folder, &["--graph"], 0));
}

#[test]
fn every_failure_is_explained_in_one_run() {
    let orders = edit(ORDERS, "fence: gate", "fence: none");
    let orders = edit(&orders, "      delivery: at_least_once\n", "");
    let billing = edit(BILLING, "duplicates: identical", "duplicates: harmful");
    assert_snapshot!("failures", check(&folder(&orders, &billing), &[], 1));
}

#[test]
fn a_warning_changes_no_verdict() {
    let orders = "
service: orders
channels: { events: { kind: topic, schemas: { Made: { identity: body.id } } } }
operations:
  make:
    requires: { idempotency: { key: [body.id, body.shop] } }
    steps:
      - { transaction: count, commit_key: body.id }
      - { transaction: save, does: [{ update: { from: body.id } }] }
      - { publish: tell, to: events, schema: Made, with: { body.id: body.id } }
";
    assert_snapshot!("warnings", check(&folder(orders, ""), &[], 0));
}

#[test]
fn json_names_the_verdict_and_the_line_at_fault() {
    let billing = edit(BILLING, "duplicates: identical", "duplicates: harmful");
    let report: Value =
        serde_json::from_str(&check(&folder(ORDERS, &billing), &["--json"], 1)).unwrap();
    let [serialization, _, idempotency, ..] = &report["requirements"].as_array().unwrap()[..]
    else {
        panic!("{report:#}");
    };
    let fields = |it: &Value| {
        json!(
            ["operation", "requirement", "verdict", "route", "basis", "coinductive"]
                .map(|key| &it[key])
        )
    };
    assert_eq!(
        fields(serialization),
        json!([
            "place",
            "serialization",
            "proven",
            "subscription-routed",
            "runtime_dependent",
            false
        ])
    );
    assert_eq!(serialization["premises"][0]["held_by"], "enforced");
    assert_eq!(fields(idempotency), json!(["place", "idempotency", "unproven", null, null, false]));
    assert_eq!(idempotency["obstacles"][0]["at"], "billing.yaml:12");
    assert_eq!(idempotency["obstacles"][0]["chain"], json!(["place", "billing.charge"]));
    assert_eq!(report["warnings"], json!([]));
}

#[test]
fn an_included_failure_that_no_proof_needs_is_only_reported() {
    let billing =
        format!("{BILLING}  refund:\n    requires: {{ idempotency: {{ key: body.id }} }}\n");
    let printed = check(&folder(ORDERS, &billing), &[], 0);
    assert!(printed.contains("cannot prove the idempotency of `billing.refund`"), "{printed}");
}

#[test]
fn another_service_s_sidecar_is_only_trusted() {
    let accounts = include_str!("../../../config/accounts.yaml");
    let printed = check(&folder("{ service: a, include: billing.yaml }", accounts), &[], 0);
    assert!(
        printed.contains("serialization of `accounts.revise`") && !printed.contains("enforced")
    );
}

#[test]
fn files_may_include_each_other_and_meet_in_a_channel() {
    let billing = format!(
        "{BILLING}  audit:
    input: {{ channel: orders.order-events }}
  replace:
    requires: {{ idempotency: {{ key: body.id }} }}
    steps: [{{ publish: p, to: order-events, schema: OrderPlaced, with: {{ body.event_id: body.id }} }}]
include: [./picket.yaml]"
    );
    let folder = folder(ORDERS, &billing);
    check(&folder, &[], 0);
    let printed = check(&folder, &["-c", "billing.yaml"], 1);
    assert!(printed.contains("`audit` does not declare idempotency"), "{printed}");
}

#[test]
fn names_stay_text_in_the_graph() {
    let orders = r#"{ service: a, operations: { op: { steps: [{ external: "<b>\"]);\nx" }] } } }"#;
    let graph = check(&folder(orders, ""), &["--graph"], 0);
    assert!(graph.contains(r##"(["#60;b#62;#34;#93;#41;#59;#10;x"])"##), "{graph}");
}

#[test]
fn the_manual_s_example_fails_and_is_mended_as_it_says() {
    let manual = include_str!("../../../docs/requirements.md");
    let block = |language| manual.split(language).nth(1).unwrap().split("```").next().unwrap();
    let example = block("```yaml\n");
    assert_eq!(check(&folder(example, ""), &[], 1), block("```console\n$ picket check\n"));
    let mended = edit(
        example,
        "        does:",
        "        commit_key: [header.idempotency-key]\n        does:",
    );
    assert!(manual.contains(&check(&folder(&mended, ""), &[], 0)));
}

const SERIALIZED: &str = "
service: a
operations:
  op:
    owner: { assignment: exclusive, key: body.id }
    concurrency: 1
    requires: { serialization: body.id }
leases: { leader: {} }
";

#[tokio::test]
async fn the_sidecar_explains_an_unproven_requirement_and_never_touches_the_store() {
    let site = Site::new();
    let ended = site.member("a", &edit(SERIALIZED, "exclusive", "shared")).output(&["run"]).await;
    assert_eq!(ended.status.code(), Some(1));
    assert!(ended.stderr.contains("cannot prove the serialization of `op`"), "{}", ended.stderr);
    assert!(!site.path().join("picket.db").exists());
}

#[tokio::test]
async fn a_running_sidecar_shows_what_was_proven() {
    let member = Site::new().member("a", SERIALIZED).env("PICKET_LOG_FORMAT", "json").run().await;
    let checked: Value =
        serde_json::from_str(&member.output(&["check", "--json"]).await.stdout).unwrap();
    assert_eq!(member.status().await["proofs"], checked);
    for (requirement, count) in [("serialization", 1.0), ("ordering", 0.0)] {
        let labels = format!(r#"basis="runtime_dependent",requirement="{requirement}""#);
        assert_eq!(member.metric(&format!("picket_requirements_proven{{{labels}}}")).await, count);
    }
    member.terminate().await;
    let first: Value = serde_json::from_str(member.log().lines().next().unwrap()).unwrap();
    assert!(first["message"].is_string(), "{first}");
}
