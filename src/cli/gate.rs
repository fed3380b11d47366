use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{block_on, shutdown_signal};
use crate::config::{
    self, Config, ConfigError, Diagnostic, Enforcer, Origin, Resource, ResourceUrl, Tls,
};
use crate::gate::{self, Options};
use crate::http::{self, Upstream};

/// Stand in front of a resource, and turn away writes under old fences
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  picket gate reports --listen 0.0.0.0:7420 --upstream http://127.0.0.1:9000"
)]
pub struct Args {
    /// The resource's name in the config
    resource: String,

    /// Where the sidecars reach the gate
    #[arg(long, value_name = "ADDR")]
    listen: SocketAddr,

    /// The server behind the gate
    #[arg(long, value_name = "URL")]
    upstream: Origin,

    /// Refuse nothing: count and log what would be refused
    #[arg(long)]
    observe: bool,

    /// Where to serve metrics, health and status [default: listen.admin, if the config names it]
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,

    /// Take the place of the gate with this id, which must be dead for good
    #[arg(long, value_name = "ID")]
    replace: Option<String>,

    #[command(flatten)]
    tls: UpstreamTls,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "TLS to the upstream, in place of the resource's `tls`")]
struct UpstreamTls {
    /// The authorities to trust
    #[arg(long, value_name = "FILE")]
    upstream_ca_file: Option<PathBuf>,

    /// The gate's client certificate
    #[arg(long, value_name = "FILE", requires = "upstream_key_file")]
    upstream_cert_file: Option<PathBuf>,

    /// Its key
    #[arg(long, value_name = "FILE", requires = "upstream_cert_file")]
    upstream_key_file: Option<PathBuf>,

    /// The name that the upstream's certificate must bear
    #[arg(long, value_name = "NAME")]
    upstream_server_name: Option<String>,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let config = config::load(config_path)?;
    let resource = args.check(&config).map_err(ConfigError::from)?;
    let Args { listen, upstream, observe, admin, replace, tls, .. } = args;
    let upstream = Upstream::new(upstream, tls.given().as_ref().or(resource.tls.as_ref()))?;
    http::raise_file_limit();
    let options = Options { listen, upstream, observe, admin, replace };
    block_on(async { gate::run(&config, resource, options, shutdown_signal()?).await })?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn check<'a>(&self, config: &'a Config) -> Result<&'a Resource, Diagnostic> {
        let name = &self.resource;
        let wrong = |message: String, help: &str| Err(Diagnostic::error(message).help(help));
        let Some(resource) = config.resources.iter().find(|it| it.name == *name) else {
            let names: Vec<_> = config.resources.iter().map(|it| it.name.as_str()).collect();
            let help = format!("name one of its `resources`: [{}]", names.join(", "));
            return wrong(format!("the config has no resource {name:?}"), &help);
        };
        let is_stamped = matches!(resource.fence, Enforcer::Gate | Enforcer::Resource);
        if !matches!(resource.url, ResourceUrl::Http { .. }) || !(is_stamped || self.observe) {
            let help = "give it an HTTP `url` and `fence: gate`";
            return wrong(format!("resource {name} is not one that a gate can serve"), help);
        }
        let is_local = |host: &str| host == "localhost" || host == "127.0.0.1";
        let (own, Origin { host, port, https }) = (Origin::from(self.listen), &self.upstream);
        let hears_local = is_local(&own.host) || self.listen.ip().is_unspecified();
        if *port == own.port && (*host == own.host || hears_local && is_local(host)) {
            return wrong(
                "--upstream is the gate itself".into(),
                "name the server behind the gate",
            );
        }
        if !https && self.tls != UpstreamTls::default() {
            return wrong(
                "--upstream is not an https:// URL".into(),
                "mend it, or drop the TLS options",
            );
        }
        Ok(resource)
    }
}

impl UpstreamTls {
    fn given(self) -> Option<Tls> {
        (self != Self::default()).then_some(Tls {
            ca_file: self.upstream_ca_file,
            cert_file: self.upstream_cert_file,
            key_file: self.upstream_key_file,
            server_name: self.upstream_server_name,
        })
    }
}
