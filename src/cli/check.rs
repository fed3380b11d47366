use std::io;
use std::path::Path;
use std::process::ExitCode;

use super::wants_colour;
use crate::config::{self, Config};
use crate::metrics::REQUIREMENTS_PROVEN;
use crate::verify::{self, Basis, Report, Requirement};

/// Validate the config and prove its requirements, offline
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  picket check -c config/orders.yaml
  picket check --json | jq '.requirements[] | select(.verdict == \"unproven\")'

Exit status: 0 all is proven, 1 a requirement is unproven, 2 the config is wrong.")]
pub struct Args {
    /// Print the verdicts as JSON
    #[arg(long)]
    json: bool,

    /// Print the effect graph with its verdicts, as Mermaid
    #[arg(long, conflicts_with = "json")]
    graph: bool,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let (_, model) = config::load_with_model(config_path)?;
    let report = verify::verify(&model);
    super::print(&match args {
        Args { json: true, .. } => serde_json::to_string_pretty(&report)? + "\n",
        Args { graph: true, .. } => verify::mermaid(&model, &report),
        _ => report.render(wants_colour(&io::stdout())),
    })?;
    Ok(if report.unproven() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The settings and their proofs, or an error after the explanation if one is unproven.
pub fn load_proven(config_path: &Path) -> anyhow::Result<(Config, Report)> {
    let (config, model) = config::load_with_model(config_path)?;
    let report = verify::verify(&model);
    if report.unproven() > 0 {
        eprint!("{}", report.render_failures(wants_colour(&io::stderr())));
        anyhow::bail!("{}, so picket does not start", report.summary());
    }
    for warning in &report.warnings {
        tracing::warn!(code = warning.code, at = warning.at, "{}", warning.message);
    }
    for &requirement in Requirement::ALL {
        for &basis in Basis::ALL {
            let proofs =
                report.own().filter(|it| (it.requirement, it.basis) == (requirement, Some(basis)));
            let labels = [requirement.as_str(), basis.as_str()];
            REQUIREMENTS_PROVEN.with_label_values(&labels).set(proofs.count() as f64);
        }
    }
    Ok((config, report))
}
