use std::path::Path;
use std::process::ExitCode;

use crate::{config, sql};

/// Print the SQL that makes PostgreSQL enforce fences
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  picket sql --table accounts | psql -v ON_ERROR_STOP=1 DATABASE"
)]
pub struct Args {
    /// Refuse every write to this table that lacks a current fence; may be repeated
    #[arg(long, value_name = "NAME")]
    table: Vec<String>,

    /// The resource that the SQL is for, where several have `fence: sql`
    #[arg(long, value_name = "NAME")]
    resource: Option<String>,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let script = sql::script(&config::load(config_path)?, args.resource.as_deref(), &args.table);
    super::print(&script.map_err(super::misuse)?)?;
    Ok(ExitCode::SUCCESS)
}
