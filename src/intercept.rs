//! Transparent interception: one nftables table that redirects the declared ports to the sidecar.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};

use crate::config::{Config, ResourceUrl};

/// Declaring the table first lets the deletion succeed where there was none.
pub const REMOVAL: &str = "table inet picket\ndelete table inet picket\n";

/// Just ahead of iptables' NAT, where a service mesh has its own redirects.
const NAT_PRIORITY: i32 = -110;

/// The script that replaces the table. nft applies a script as one transaction.
pub fn rules(config: &Config, proxy_uid: u32) -> anyhow::Result<String> {
    let chains = outbound_chains(config, proxy_uid)? + &inbound_chain(config)?;
    ensure!(
        !chains.is_empty(),
        "there is nothing to intercept: the config has no app.url and no HTTP resource"
    );
    Ok(format!("{REMOVAL}table inet picket {{\n{chains}}}\n"))
}

fn outbound_chains(config: &Config, proxy_uid: u32) -> anyhow::Result<String> {
    let ports = protected_ports(config);
    if ports.is_empty() {
        return Ok(String::new());
    }
    let proxy = config.listen.outbound();
    ensure!(
        proxy.ip() == std::net::Ipv4Addr::LOCALHOST && proxy.port() != 0,
        "listen.outbound is {proxy}, but redirected connections arrive at 127.0.0.1: \
         use that address and a fixed port"
    );
    let ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(", ");
    let own_ports = config.resources.iter().filter_map(|resource| resource.listen);
    let exempt = own_ports.chain([proxy, config.listen.api()]).map(exemption).collect::<String>();
    let proxy_port = proxy.port();
    // NAT sees only a connection's first packet. The second chain ends those that are older than
    // the table: a redirected packet no longer has a protected port when it gets there.
    Ok(format!(
        "  chain outbound {{
    type nat hook output priority {NAT_PRIORITY};
    meta skuid {proxy_uid} return
{exempt}    tcp dport {{ {ports} }} redirect to :{proxy_port}
  }}
  chain unredirected {{
    type filter hook output priority 0;
{exempt}    meta skuid != {proxy_uid} ct direction original tcp dport {{ {ports} }} reject with tcp reset
  }}
"
    ))
}

fn protected_ports(config: &Config) -> BTreeSet<u16> {
    let mut ports = BTreeSet::new();
    for resource in &config.resources {
        if let ResourceUrl::Http { origin, .. } = &resource.url {
            ports.insert(origin.port);
            // The application says http:// where the config says https://.
            ports.extend((origin.https && origin.port == 443).then_some(80));
        }
    }
    ports
}

/// Leaves one of the sidecar's own ports alone, since a resource may have the same number.
fn exemption(address: SocketAddr) -> String {
    let family = if address.is_ipv4() { "ip" } else { "ip6" };
    format!("    {family} daddr {} tcp dport {} return\n", address.ip(), address.port())
}

fn inbound_chain(config: &Config) -> anyhow::Result<String> {
    let Some(app) = &config.app else { return Ok(String::new()) };
    let proxy = config.listen.inbound();
    ensure!(
        proxy.ip().is_unspecified() && proxy.port() != 0,
        "listen.inbound is {proxy}, but redirected connections arrive at any address: \
         use 0.0.0.0 and a fixed port"
    );
    let (app_port, proxy_port) = (app.url.port, proxy.port());
    Ok(format!(
        "  chain inbound {{
    type nat hook prerouting priority {NAT_PRIORITY};
    fib daddr type local tcp dport {app_port} redirect to :{proxy_port}
  }}
"
    ))
}

pub fn apply(script: &str) -> anyhow::Result<()> {
    let mut nft = (Command::new("nft").args(["-f", "-"]))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run nft; install nftables and put it on PATH")?;
    let sent = nft.stdin.take().expect("stdin is piped").write_all(script.as_bytes());
    let output = nft.wait_with_output()?;
    if !output.status.success() {
        bail!(
            "nft failed; it needs the NET_ADMIN capability, and a kernel with nftables NAT:\n{}",
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
    }
    Ok(sent?)
}

/// For commands that run as the application: its traffic must not pass for the sidecar's.
pub fn refuse_proxy_uid(proxy_uid: u32) -> anyhow::Result<()> {
    ensure!(
        rustix::process::geteuid().as_raw() != proxy_uid,
        "the application runs as uid {proxy_uid}, which is the sidecar's, so its traffic would \
         not be intercepted: run one of them as another user"
    );
    Ok(())
}
