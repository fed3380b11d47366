//! The command line: one file a command, each with `Args` and `run`.

mod check;
mod completions;
mod demo;
mod exec;
mod gate;
mod guardian;
mod intercept;
mod logging;
mod run;
mod schema;
mod sidecar_call;
mod sql;
mod status;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{ConfigError, Diagnostic};

/// Holds leases for an application, and fences its writes.
#[derive(Parser)]
#[command(name = "picket", version, after_help = EXAMPLES)]
struct Cli {
    /// The config file
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        env = "PICKET_CONFIG",
        default_value = "picket.yaml",
        help_heading = "Global options"
    )]
    config: PathBuf,

    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    logging: logging::Args,
}

const EXAMPLES: &str = "\
Examples:
  picket demo                   watch a takeover
  picket check -c picket.yaml   validate a config and prove its requirements
  picket exec -- ./worker       run a program only while this copy leads

Exit status: 0 success, 1 a requirement is unproven or the run failed, 2 the config or the \
command line is wrong.";

/// Each command's help is the doc comment of its `Args`.
#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Exec(exec::Args),
    #[command(hide = true)]
    Guardian(guardian::Args),
    Gate(gate::Args),
    Demo(demo::Args),
    Check(check::Args),
    Sql(sql::Args),
    Status(status::Args),
    Release(sidecar_call::Release),
    Rejoin(sidecar_call::Rejoin),
    Drain(sidecar_call::Drain),
    Intercept(intercept::Args),
    Schema(schema::Args),
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    let Cli { config, command, logging } = Cli::parse();
    logging::start(&logging);
    let outcome = match command {
        Command::Check(args) => check::run(args, &config),
        Command::Sql(args) => sql::run(args, &config),
        Command::Status(args) => status::run(args, &config),
        Command::Run(args) => run::run(args, &config),
        Command::Release(args) => sidecar_call::release(args, &config),
        Command::Rejoin(args) => sidecar_call::rejoin(args, &config),
        Command::Drain(args) => sidecar_call::drain(args, &config),
        Command::Exec(args) => exec::run(args, &config),
        Command::Guardian(args) => guardian::run(args),
        Command::Intercept(args) => intercept::run(args, &config),
        Command::Gate(args) => gate::run(args, &config),
        Command::Demo(args) => demo::run(args),
        Command::Schema(args) => schema::run(args),
        Command::Completions(args) => completions::run(args),
    };
    outcome.unwrap_or_else(|error| report(&error))
}

/// Marks an error as a fault of the config or the command line, which exits 2.
fn misuse(error: anyhow::Error) -> ConfigError {
    Diagnostic::error(format!("{error:#}")).into()
}

fn report(error: &anyhow::Error) -> ExitCode {
    if let Some(error) = error.downcast_ref::<ConfigError>() {
        eprintln!("{}", error.render(wants_colour(&io::stderr())));
        return ExitCode::from(2);
    }
    eprintln!("error: {error}");
    error.chain().skip(1).for_each(|cause| eprintln!("  caused by: {cause}"));
    ExitCode::FAILURE
}

pub fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A look-up of a name, or a call to a frozen store, may never return.
    runtime.shutdown_background();
    outcome
}

/// Resolves on SIGTERM or SIGINT. Call it early: from then on neither ends the process by itself.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> io::Result<()> {
    match io::Write::write_all(&mut io::stdout(), text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
