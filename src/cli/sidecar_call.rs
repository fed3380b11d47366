//! The commands that are one call to the local sidecar: `release`, `rejoin` and `drain`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::clock::Moment;
use crate::config;
use crate::http::{Body, Code, Unguarded, Upstream};

/// `rejoin` runs as the application starts, which may be before the sidecar listens.
const SIDECAR_STARTS_WITHIN: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(50);
const MAX_ANSWER: usize = 64 * 1024;

/// Make the local sidecar hand a lease on, gracefully, and stay out for one ttl
#[derive(clap::Args)]
#[command(after_help = "Example:\n  picket release leader")]
pub struct Release {
    /// The lease's name in the config
    lease: String,
}

/// Tell the local sidecar that the application has dropped all its earlier work
#[derive(clap::Args)]
#[command(after_help = "Example:\n  picket rejoin && exec ./worker")]
pub struct Rejoin {
    /// Fail if run as this user, whose traffic `picket intercept` does not redirect
    #[arg(long, value_name = "UID")]
    proxy_uid: Option<u32>,

    /// For a container's postStart hook, which runs beside the application: fail if that has
    /// already used a tenure that cannot go on
    #[arg(long)]
    post_start: bool,
}

/// Make the local sidecar hand every lease on for good, and keep forwarding
#[derive(clap::Args)]
#[command(after_help = "Example, as a pod's preStop hook:\n  picket drain")]
pub struct Drain {
    /// Also wait this long, while callers learn that this member is leaving
    #[arg(long, value_name = "TIME", default_value = "0s")]
    linger: humantime::Duration,

    /// Start no drain: linger, and then wait for one that is under way. For the application's own
    /// preStop hook, which also runs when its container alone is restarted
    #[arg(long)]
    follow: bool,
}

pub fn release(args: Release, config_path: &Path) -> anyhow::Result<ExitCode> {
    post(
        config_path,
        &format!("/v1/leases/{}/release", utf8_percent_encode(&args.lease, NAME_ESCAPES)),
    )
}

const NAME_ESCAPES: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn rejoin(args: Rejoin, config_path: &Path) -> anyhow::Result<ExitCode> {
    args.proxy_uid.map(crate::intercept::refuse_proxy_uid).transpose()?;
    if !args.post_start {
        return post(config_path, "/v1/rejoin");
    }
    let started = crate::procfs::container_started()
        .context("cannot tell from /proc when this container started. Use `picket exec` here")?;
    post(config_path, &format!("/v1/rejoin?started_ns={}", started.nanos))
}

pub fn drain(args: Drain, config_path: &Path) -> anyhow::Result<ExitCode> {
    if !args.follow {
        post(config_path, "/v1/drain")?;
    }
    std::thread::sleep(args.linger.into());
    if args.follow {
        post(config_path, "/v1/drain/follow")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn post(config_path: &Path, path: &str) -> anyhow::Result<ExitCode> {
    let address = config::load(config_path)?.listen.api();
    let (sidecar, give_up) =
        (Upstream::new(address.into(), None)?, Moment::now() + SIDECAR_STARTS_WITHIN);
    super::block_on(async {
        let mut response = loop {
            match sidecar.forward(http::Request::post(path).body(Body::default())?, Unguarded).await
            {
                Err(refusal) if refusal.code != Code::Unreachable => return Err(refusal.into()),
                Err(_) if Moment::now() < give_up => tokio::time::sleep(RETRY_AFTER).await,
                Err(_) => bail!(
                    "no sidecar answers at {address}. Start `picket run`, or set listen.api to where it listens"
                ),
                Ok(response) => break response,
            }
        };
        if response.status().is_success() {
            return Ok(ExitCode::SUCCESS);
        }
        let problem: serde_json::Value =
            serde_json::from_slice(&response.body_mut().buffer(MAX_ANSWER).await?)
                .unwrap_or_default();
        Err(match problem["detail"].as_str() {
            Some(detail) => anyhow!("{detail}"),
            None => anyhow!(
                "{address} answered {}, and is not a sidecar's listen.api",
                response.status()
            ),
        })
    })
}
