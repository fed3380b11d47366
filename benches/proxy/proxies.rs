//! Starting picket or a peer on its port.

use std::any::Any;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::cases::{Case, Traffic, Way};
use crate::rig::{Core, ORIGIN, ORIGIN_TLS, PROXY, Process, Rig, on, wait_for_port};
use crate::service;

const NGINX_STREAMING: &str = "proxy_buffering off; proxy_request_buffering off; proxy_buffer_size 128k; \
    proxy_buffers 4 128k; client_body_buffer_size 128k;";
const NGINX: [&str; 4] = ["nginx", "-e", "stderr", "-c"];
const ENVOY: [&str; 7] =
    ["envoy", "--concurrency", "1", "--disable-hot-restart", "-l", "error", "-c"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proxy {
    Picket,
    Haproxy,
    Nginx,
    NginxAsking,
    Envoy,
    EnvoyAsking,
}

pub struct Running {
    pub process: Process,
    pub elector: Option<Process>,
    /// What each request must carry.
    pub headers: Vec<(&'static str, String)>,
    /// Where the load goes. With interception it is the origin's.
    pub port: u16,
    pub _kept: Vec<Box<dyn Any>>,
}

impl Running {
    /// Of the proxy, and of its elector.
    pub fn cpu(&self) -> Result<[Duration; 2]> {
        Ok([self.process.cpu()?, self.elector.as_ref().map_or(Ok(Duration::ZERO), Process::cpu)?])
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        self.elector.iter().chain([&self.process]).map(Process::peak_megabytes).sum()
    }
}

impl Proxy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Picket => "picket",
            Self::Haproxy => "HAProxy",
            Self::Nginx => "nginx",
            Self::NginxAsking => "nginx + elector",
            Self::Envoy => "Envoy",
            Self::EnvoyAsking => "Envoy + elector",
        }
    }

    /// Debian has no Envoy, so it takes part only where one is on `PATH`.
    pub fn is_at_hand(self) -> bool {
        !matches!(self, Self::Envoy | Self::EnvoyAsking)
            || Command::new("envoy").arg("--version").output().is_ok()
    }

    pub fn start(self, rig: &Rig, case: &Case) -> Result<Running> {
        let (tls, http2) = (case.way == Way::ListenPortToTls, case.traffic.is_http2());
        let asks = matches!(self, Self::NginxAsking | Self::EnvoyAsking);
        let large = matches!(case.traffic, Traffic::LargeGet | Traffic::Put { bytes: 65_536.. });
        let when = |condition, text: &'static str| if condition { text } else { "" };
        let port = PROXY + self as u16;
        let elector_port = port + 100;
        let origin = match case.way {
            Way::ListenPortToTls => ORIGIN_TLS,
            // The same owner as picket's: a proxy with a slower server sleeps more, which costs CPU.
            Way::Forwarding => service::port(1, "inbound"),
            _ => ORIGIN,
        };
        let blanks = [
            ("@H2@", when(http2, "proto h2")),
            ("@TLS@", when(tls, "ssl ca-file @FOLDER@cert.pem")),
            ("@LARGE@", when(large, NGINX_STREAMING)),
            ("@S@", when(tls, "s")),
            ("#tls ", when(!tls, "# ")),
            ("#ask ", when(!asks, "# ")),
            ("@FOLDER@", &rig.path("").display().to_string()),
            ("@PROXY@", &port.to_string()),
            ("@ELECTOR@", &elector_port.to_string()),
            ("@ORIGIN@", &origin.to_string()),
        ];
        let run = |command: &[&str], file: &str, template: &str, port| {
            let fill = |config: String, (blank, text): &(&str, &str)| config.replace(blank, text);
            let config =
                rig.write(&format!("{port}-{file}"), blanks.iter().fold(template.into(), fill))?;
            let process =
                Process(on(Core::Proxy, command[0]).args(&command[1..]).arg(config).spawn()?);
            wait_for_port(port).map(|()| process)
        };
        let process = match self {
            Self::Picket => return service::start(rig, case.way),
            Self::Haproxy => {
                run(&["haproxy", "-f"], "haproxy.cfg", include_str!("peers/haproxy.cfg"), port)
            }
            Self::Nginx | Self::NginxAsking => {
                run(&NGINX, "nginx.conf", include_str!("peers/nginx.conf"), port)
            }
            Self::Envoy | Self::EnvoyAsking => {
                run(&ENVOY, "envoy.yaml", include_str!("peers/envoy.yaml"), port)
            }
        }?;
        let elector =
            || run(&NGINX, "elector.conf", include_str!("peers/elector.conf"), elector_port);
        let elector = asks.then(elector).transpose()?;
        let headers = match case.way {
            Way::AdmissionWithJwt => vec![service::bearer(rig)?],
            Way::WithContext => vec![("Picket-Context", "0".repeat(64))],
            _ => Vec::new(),
        };
        Ok(Running { process, elector, headers, port, _kept: Vec::new() })
    }
}
