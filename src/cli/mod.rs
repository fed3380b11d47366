//! The command line: one file a command, each with `Args` and `run`.

pub mod check;

mod completions;

mod logging;

mod schema;

mod status;

mod sql;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::ConfigError;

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
    Check(check::Args),

    Sql(sql::Args),

    Status(status::Args),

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

        Command::Schema(args) => schema::run(args, &config),

        Command::Completions(args) => completions::run(args, &config),
    };
    outcome.unwrap_or_else(|error| report(&error))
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
