use std::ffi::OsString;
use std::process::ExitCode;

/// The process that `picket exec` puts between itself and its command
#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    crate::exec::guardian::run(&args.command)?;
    Ok(ExitCode::SUCCESS)
}
