use std::process::ExitCode;

use super::{block_on, shutdown_signal};
use crate::demo::{self, Part};

/// Watch a takeover with real processes, told step by step
#[derive(clap::Args)]
#[command(disable_help_subcommand = true, after_help = "Example:\n  picket demo")]
pub struct Args {
    #[command(subcommand)]
    part: Option<Part>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        match args.part {
            Some(part) => part.play().await,
            None => demo::run(shutdown_signal()?).await,
        }
    })
}
