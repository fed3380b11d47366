//! The log, on standard error.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Global options")]
pub struct Args {
    /// How log lines are written
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "PICKET_LOG_FORMAT",
        default_value = "text"
    )]
    log_format: Format,

    /// The least that is logged: off, error, warn, info, debug or trace
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        env = "PICKET_LOG_LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn start(args: &Args) {
    // Libraries log requests and statements at the lower levels, and those can hold secrets.
    let targets = Targets::new()
        .with_default(args.log_level.min(LevelFilter::WARN))
        // It logs each failed request, which the store reports in its own words.
        .with_target("kube_client", LevelFilter::OFF)
        .with_target("picket", args.log_level);
    let registry = tracing_subscriber::registry().with(targets);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match args.log_format {
        Format::Text => registry.with(lines.with_ansi(super::wants_colour(&io::stderr()))).init(),
        Format::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
}
