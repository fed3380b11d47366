//! The command line: one file a command.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Holds leases for an application, and fences its writes.
#[derive(Parser)]
#[command(name = "picket", version)]
struct Cli {
    /// The config file
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        env = "PICKET_CONFIG",
        default_value = "picket.yaml"
    )]
    config: PathBuf,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

pub fn main() -> ExitCode {
    let _ = Cli::try_parse();
    ExitCode::FAILURE
}
