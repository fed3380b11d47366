//! The pages of the manual that describe the sidecar.

use std::fs;
use std::path::Path;

use picket::http::Code;

use super::examples::EXAMPLES;
use super::project_file;
use crate::support::picket::{BINARY, Site};
use crate::support::process::{self, Process};

#[test]
fn the_page_of_refusals_lists_every_code_with_its_statuses_and_no_other() {
    let page = project_file("docs/refusals.md");
    let listed: Vec<_> = page.lines().filter(|line| line.starts_with("| `")).collect();
    assert_eq!(listed.len(), Code::ALL.len());
    for code in Code::ALL {
        let status = code.because("").into_response(false).status().as_u16();
        let grpc = code.because("").into_response(true);
        let grpc = grpc.headers()["grpc-status"].to_str().unwrap();
        let row = format!("| `{}` | {status} | {grpc} |", code.as_str());
        assert!(listed.iter().any(|line| line.starts_with(&row)), "no row {row}");
    }
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    let mut grep = process::command("grep");
    grep.args(["-rhIE", "-A3", r"#\[(tokio::)?test|^def test_", "src", "tests"]);
    let tests = grep.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap().stdout;
    let (tests, page) = (String::from_utf8(tests).unwrap(), project_file("docs/guarantees.md"));
    // Settings and variables have fewer words.
    let is_name = |code: &&str| code.matches('_').count() > 2 && !code.contains(' ');
    let mut names: Vec<_> = page.split('`').skip(1).step_by(2).filter(is_name).collect();
    assert!(!names.is_empty());
    names.retain(|name| !tests.contains(&format!(" {name}(")));
    assert!(names.is_empty(), "no such tests: {names:#?}");
}

fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn section(page: &str, heading: &str) -> String {
    project_file(page).split("\n## ").find(|it| it.starts_with(heading)).unwrap().to_owned()
}

/// Runs a recipe in a copy of examples/. The files that it shows must be the real ones.
async fn follow_recipe(heading: &str, config: &str) {
    let (recipe, site) = (section("docs/recipes.md", heading), Site::new());
    assert_eq!(blocks(&recipe, "yaml"), [project_file(config)]);
    for file in fs::read_dir(EXAMPLES).unwrap().map(|entry| entry.unwrap().path()) {
        let is_source = |it: &str| ["py", "sh", "yaml"].contains(&it);
        if file.extension().and_then(|it| it.to_str()).is_some_and(is_source) {
            fs::copy(&file, site.path().join(file.file_name().unwrap())).unwrap();
        }
    }
    run_as_written(&recipe, &site).await;
}

/// Runs a section's commands in a network of their own. They must print what it shows.
async fn run_as_written(section: &str, site: &Site) {
    let script = format!("ip link set lo up\n{}", blocks(section, "sh").concat());
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = process::command("unshare");
    shell.args(["--net", "bash", "-ec", &script]).env("PATH", path).current_dir(site.path());
    let shell = Process::spawn(&mut shell, &site.path().join("shell"));
    assert!(shell.exited().await.success());
    assert_eq!(shell.stdout(), blocks(section, "text").concat());
}

#[tokio::test]
async fn as_root_the_readmes_ten_minutes_work_in_an_empty_folder() {
    run_as_written(&section("README.md", "Ten minutes"), &Site::new()).await;
}

#[tokio::test]
async fn as_root_the_recipe_for_an_unmodified_worker_works() {
    follow_recipe("An unmodified worker", "examples/worker.yaml").await;
}

#[tokio::test]
async fn as_root_the_recipe_for_a_sharded_service_works() {
    follow_recipe("A sharded service", "examples/counters.yaml").await;
}

#[tokio::test]
async fn as_root_the_recipe_for_a_scheduled_leader_task_works() {
    follow_recipe("A scheduled leader task", "examples/nightly.yaml").await;
}
