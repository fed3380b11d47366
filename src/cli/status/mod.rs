mod text;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use serde_json::json;

use crate::config::{self, Config, ConfigError, Diagnostic};
use crate::fence::shard_of;
use crate::ownership::census::Census;
use crate::store;

/// Show who holds what, with which fence, from the store
#[derive(clap::Args)]
#[command(after_help = "Examples:
  picket status
  picket status --key account-7   who owns this key, and since when
  picket status --watch --json    a line of JSON at each change")]
pub struct Args {
    /// Print one line of JSON, with every shard
    #[arg(long)]
    json: bool,

    /// Keep running, and print again whenever a holder or a member changes
    #[arg(long)]
    watch: bool,

    /// Show only this key's shard. Repeat it for each part of a compound key, in order
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Vec<String>,

    /// Show only this lease
    #[arg(long, value_name = "NAME")]
    lease: Option<String>,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let mut config = config::load(config_path)?;
    if let Some(name) = &args.lease {
        let known: Vec<_> = config.leases.iter().map(|lease| lease.name.clone()).collect();
        config.leases.retain(|lease| lease.name == *name);
        if config.leases.is_empty() {
            let unknown = Diagnostic::error(format!("the config has no lease {name:?}"));
            let help = format!("its leases are: {}", known.join(", "));
            return Err(ConfigError::from(unknown.help(help)).into());
        }
    }
    super::block_on(show(&args, &config))?;
    Ok(ExitCode::SUCCESS)
}

async fn show(args: &Args, config: &Config) -> anyhow::Result<()> {
    let store = store::open(&config.store, &config.service)?;
    let mut shown =
        Census::take(&*store, config).await.context("cannot read the lease store at store.url")?;
    super::print(&render(args, &shown))?;
    if !args.watch {
        return Ok(());
    }
    loop {
        tokio::time::sleep(config.store.renew / 4).await;
        match Census::take(&*store, config).await {
            Ok(census) if differ(args, &shown, &census) => {
                let gap = if args.json { "" } else { "\n" };
                let text = format!("{gap}{}", render(args, &census));
                // Nobody is watching any more.
                if std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()).is_err() {
                    return Ok(());
                }
                shown = census;
            }
            Ok(_) => {}
            Err(error) => tracing::warn!("{error}"),
        }
    }
}

/// A renewal is no change.
fn differ(args: &Args, old: &Census, new: &Census) -> bool {
    let members = |census: &Census| -> Vec<_> {
        census.members.iter().map(|it| (it.session, it.state)).collect()
    };
    match args.key.is_empty() {
        true => {
            old.leases != new.leases || members(old) != members(new) || old.problems != new.problems
        }
        false => owners(args, old) != owners(args, new),
    }
}

fn render(args: &Args, census: &Census) -> String {
    match (args.json, args.key.is_empty()) {
        (true, true) => format!("{}\n", json!(census)),
        (true, false) => format!("{}\n", owners(args, census)),
        (false, true) => text::everything(census),
        (false, false) => text::owners(census, |shards| args.shard(shards)),
    }
}

fn owners(args: &Args, census: &Census) -> serde_json::Value {
    let leases = census.leases.iter().map(|(name, lease)| {
        let shard = args.shard(lease.shards);
        (name.clone(), json!({ "shard": shard, "holder": lease.holding(shard) }))
    });
    json!({ "leases": serde_json::Map::from_iter(leases), "problems": census.problems })
}

impl Args {
    fn shard(&self, shards: u32) -> u32 {
        shard_of(self.key.join("\0").as_bytes(), shards)
    }
}
