use std::path::Path;
use std::process::ExitCode;

use super::{block_on, check, shutdown_signal};
use crate::http;
use crate::sidecar::{Role, Sidecar};

/// Run the sidecar: hold leases, and stamp or block the application's requests
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  picket run -c config/leader.yaml\n  http_proxy=http://127.0.0.1:7411 ./worker"
)]
pub struct Args {}

pub fn run(_: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let (config, report) = check::load_proven(config_path)?;
    let proofs = serde_json::to_value(report)?;
    http::raise_file_limit();
    block_on(async {
        let shutdown = shutdown_signal()?;
        let sidecar = Sidecar::start(config, Role::Shared { proofs }).await?;
        let ended = tokio::select! {
            () = shutdown => Ok(ExitCode::SUCCESS),
            fault = sidecar.failed() => Err(fault),
        };
        tracing::info!("stopping");
        sidecar.stop().await;
        ended
    })
}
