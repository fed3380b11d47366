use std::process::ExitCode;

/// Print the config's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  picket schema > picket.schema.json

Then begin the config with:
  # yaml-language-server: $schema=picket.schema.json")]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    super::print(&format!("{:#}\n", crate::config::schema().as_value()))?;
    Ok(ExitCode::SUCCESS)
}
