use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::config::{Config, ConfigError, Diagnostic, Pin};
use crate::exec::{self, Job};

/// Run a command only while this copy holds the lease
///
/// Waits for the lease, starts the command with its traffic led through the sidecar, and kills
/// it and all its descendants if the lease is lost. Exits with the command's status, or with 75
/// after such a loss.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  picket exec --restart -- ./worker --queue reports")]
pub struct Args {
    /// The lease to hold, where the config has several with `pin: process`
    #[arg(long, value_name = "NAME")]
    lease: Option<String>,

    /// After a loss, wait for the lease and start the command afresh
    #[arg(long)]
    restart: bool,

    /// Exit with 75 if another holds the lease
    #[arg(long, conflicts_with = "restart")]
    no_wait: bool,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let (config, _) = super::check::load_proven(config_path)?;
    let lease = choose_lease(&config, args.lease).map_err(ConfigError::from)?;
    let job = Job { lease, command: args.command, restart: args.restart, wait: !args.no_wait };
    super::block_on(exec::run(config, job)).map(ExitCode::from)
}

fn choose_lease(config: &Config, named: Option<String>) -> Result<String, Diagnostic> {
    let pinned = config.leases.iter().filter(|lease| lease.pin == Pin::Process);
    let usable: Vec<_> = pinned.map(|lease| lease.name.as_str()).collect();
    let choose = format!("pass --lease with one of: {}", usable.join(", "));
    match (named, &usable[..]) {
        (_, []) => Err(Diagnostic::error("the config has no lease with `pin: process`")
            .help("add a one-shard lease that no operation uses, such as `leader: {}`")),
        (None, [only]) => Ok((*only).to_owned()),
        (None, _) => Err(Diagnostic::error("several leases have `pin: process`").help(choose)),
        (Some(name), _) if usable.contains(&name.as_str()) => Ok(name),
        (Some(name), _) => {
            Err(Diagnostic::error(format!("`{name}` is no lease with `pin: process`")).help(choose))
        }
    }
}
