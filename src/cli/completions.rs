use std::process::ExitCode;

use clap::CommandFactory;

/// Print a shell's completions for picket
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(picket completions bash)")]
pub struct Args {
    /// The shell to write them for
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "picket", &mut script);
    super::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
