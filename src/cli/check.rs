use std::path::Path;
use std::process::ExitCode;

use crate::config::{self, Config};
use crate::verify::Report;

/// Validate the config, offline
#[derive(clap::Args)]
#[command(after_help = "Example:\n  picket check -c config/accounts.yaml")]
pub struct Args {}

pub fn run(_: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    config::load(config_path)?;
    super::print(&format!("{} is valid\n", config_path.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// The settings, and what was proven of them.
pub fn load_proven(config_path: &Path) -> anyhow::Result<(Config, Report)> {
    Ok((config::load(config_path)?, Report::default()))
}
