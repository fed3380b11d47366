//! Times `picket check` from text to printed report: `cargo bench --bench verify`.
//!
//! The time for each operation should stay level as the chain grows.

use std::fmt::Write;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use picket::config::{Environment, parse_with_model};
use picket::verify::verify;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DECISIONS: usize = 20;
const RUNS: usize = 5;

fn main() {
    println!(
        "{:<34}{:>10}{:>10}{:>10}{:>10}{:>14}",
        "median, in ms", "read", "prove", "print", "total", "per operation"
    );
    let orders = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/config/orders.yaml"));
    measure("config/orders.yaml", include_str!("../config/orders.yaml"), orders, 0);
    for (verdict, duplicates, fails) in
        [("proven", "identical", false), ("unproven", "harmful", true)]
    {
        for length in [500, 2000, 8000] {
            let name = format!("{length} in a chain, {verdict}");
            measure(
                &name,
                &chain(length, duplicates),
                Path::new("chain.yaml"),
                if fails { length } else { 0 },
            );
        }
    }
}

fn measure(name: &str, text: &str, path: &Path, unproven: usize) {
    let mut operations = 0;
    let mut runs: [[Duration; 4]; RUNS] = std::array::from_fn(|_| {
        let start = Instant::now();
        let (_, model) =
            parse_with_model(text, path, &Environment::default()).expect("it is valid");
        let read = start.elapsed();
        let report = verify(&model);
        let proven = start.elapsed();
        black_box(report.render(false));
        assert_eq!(report.unproven(), unproven);
        operations = model.operations.len();
        drop((model, report));
        let total = start.elapsed();
        [read, proven - read, total - proven, total]
    });
    runs.sort_by_key(|[.., total]| *total);
    let [read, prove, print, total] = runs[RUNS / 2].map(|time| time.as_secs_f64() * 1e3);
    let each = total / operations as f64;
    println!("{name:<34}{read:>10.2}{prove:>10.2}{print:>10.2}{total:>10.2}{each:>14.3}");
}

/// Each operation decides, then calls the next. Every verdict rests on the last one's external.
fn chain(length: usize, duplicates: &str) -> String {
    let mut text = String::from("service: chain\noperations:\n");
    for index in 0..length {
        let last = match index + 1 {
            next if next < length => {
                format!("request: next, to: op{next}, with: {{ header.id: header.id }}")
            }
            _ => format!(
                "external: next, duplicates: {duplicates}, identity: header.id, result: stable"
            ),
        };
        let decisions = "      - { branch: [body.amount], then: [], else: [] }\n".repeat(DECISIONS);
        _ = write!(
            text,
            "  op{index}:
    input: {{ identity: header.id }}
    requires:
      idempotency: {{ key: header.id, result: replay }}
      recoverability: {{ key: header.id, level: resumable }}
    steps:
{decisions}      - {{ {last} }}
      - return: {{ from: [next] }}
"
        );
    }
    text
}
