use std::path::Path;
use std::process::ExitCode;

use crate::{config, intercept};

/// Redirect the declared ports to the sidecar, with nftables
///
/// Installs the table `inet picket` in this network namespace, in place of any earlier one. Needs
/// `nft` and the NET_ADMIN capability.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  picket intercept --proxy-uid 7410")]
pub struct Args {
    /// The sidecar's user, whose traffic is not redirected. The application must have another
    #[arg(long, value_name = "UID", default_value_t = 7410)]
    proxy_uid: u32,

    /// Print the rules and change nothing
    #[arg(long)]
    print: bool,

    /// Remove the rules
    #[arg(long)]
    remove: bool,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let script = match args.remove {
        true => intercept::REMOVAL.to_owned(),
        false => {
            intercept::rules(&config::load(config_path)?, args.proxy_uid).map_err(super::misuse)?
        }
    };
    match args.print {
        true => super::print(&script)?,
        false => intercept::apply(&script)?,
    }
    Ok(ExitCode::SUCCESS)
}
