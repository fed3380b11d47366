//! The sidecar. This file wires its parts together, starts them and stops them.

mod api;
mod contention;
mod health;
pub(crate) mod inbound;
pub(crate) mod member;
pub(crate) mod outbound;
mod status;
mod tenants;
pub(crate) mod work;

use std::fs::{File, TryLockError};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, bail};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::api::Api;
use self::inbound::Inbound;
use self::member::Member;
use self::outbound::Outbound;
use crate::config::{Config, Pin, StoreUrl};
use crate::http::{Accepting, HalfClose, Port, Server, Upstream, Workers};
use crate::ownership::Driver;
use crate::{admin, tls};

pub enum Role {
    /// `picket run`, with the proofs that /status shows.
    Shared { proofs: serde_json::Value },
    /// Inside `picket exec`: it takes free ports unless the config names some, and keeps nothing on
    /// disk, since its process cannot outlive it.
    Private,
}

pub struct Sidecar {
    pub api: SocketAddr,
    member: Arc<Member>,
    driver: Driver,
    inbound: Option<(Arc<Inbound>, Arc<Server>, Accepting)>,
    _ports: Vec<Accepting>,
    _tasks: JoinSet<()>,
    _state_lock: Option<File>,
}

impl Sidecar {
    /// Whatever can fail does so before anything is acquired.
    pub async fn start(config: Config, role: Role) -> anyhow::Result<Self> {
        let is_private = matches!(role, Role::Private);
        let listen = config.listen.clone();
        let bind = |named: Option<SocketAddr>, usual: SocketAddr, setting| match named {
            None if is_private => Port::bind((Ipv4Addr::LOCALHOST, 0).into(), setting),
            _ => Port::bind(usual, setting),
        };
        let outbound_port = bind(listen.outbound, listen.outbound(), "listen.outbound")?;
        let api_port = bind(listen.api, listen.api(), "listen.api")?;
        let admin_port = bind(listen.admin, listen.admin(), "listen.admin")?;
        let inbound_port = config
            .app
            .as_ref()
            .map(|_| bind(listen.inbound, listen.inbound(), "listen.inbound"))
            .transpose()?;
        let advertise =
            inbound_port.as_ref().map(|port| advertised(&config, port.address)).transpose()?;
        let (api, outbound_address, admin_address) =
            (api_port.address, outbound_port.address, admin_port.address);

        let remembers = !is_private && config.leases.iter().any(|lease| lease.pin == Pin::Process);
        let state_lock = remembers.then(|| lock_state(&config)).transpose()?;
        let state_dir = remembers.then(|| config.state_dir.clone());
        let proofs =
            if let Role::Shared { proofs } = role { proofs } else { serde_json::Value::Null };
        let outbound_server = Server::new(HalfClose::Probed);
        let member = Arc::new(Member::new(config, proofs, state_dir.as_deref(), &outbound_server)?);
        let config = &member.config;

        let workers = Workers::start(config.threads)?;
        let outbound = Outbound::new(member.clone(), outbound_server)?;
        let mut ports = vec![outbound.listen(outbound_port, &workers)];
        for resource in &config.resources {
            if let Some(address) = resource.listen {
                let port = Port::bind(address, &format!("resources.{}.listen", resource.name))?;
                ports.push(outbound.listen_for(address, port, &workers));
            }
        }
        let api_handler = Arc::new(Api { member: member.clone(), outbound: outbound_address });
        ports.push(Server::new(HalfClose::HungUp).listen(api_port, &workers, None, api_handler));

        let mut tasks = JoinSet::new();
        let mut inbound = None;
        if let Some((app, port)) = config.app.as_ref().zip(inbound_port) {
            let upstream = Arc::new(Upstream::new(app.url.clone(), None)?);
            let (server, tls) =
                (Server::new(HalfClose::Probed), listen.tls.as_ref().map(tls::server).transpose()?);
            let handler = Arc::new(Inbound::new(member.clone(), upstream.clone()));
            let accepting = server.listen(port, &workers, tls, handler.clone());
            inbound = Some((handler, server, accepting));
            tasks.spawn(member.health.clone().watch(
                app.clone(),
                upstream,
                member.contention.clone(),
            ));
        } else {
            health::set(&member.contention, true);
        }
        for process in member.processes() {
            tasks.spawn(process.clone().report_waits());
        }

        let driver = Driver::start(config, member.ownership.clone(), advertise.clone())?;
        ports.push(admin::serve(admin_port, member.clone()));
        tracing::info!(
            service = config.service,
            member = config.member,
            inbound = advertise,
            outbound = %outbound_address,
            %api,
            admin = %admin_address,
            "the sidecar is ready",
        );
        Ok(Self {
            api,
            member,
            driver,
            inbound,
            _ports: ports,
            _tasks: tasks,
            _state_lock: state_lock,
        })
    }

    /// Resolves if this member must not go on, as when a lease has another shape in the store.
    pub async fn failed(&self) -> anyhow::Error {
        self.driver.failed().await
    }

    /// Hands every shard on, and passes on the requests that were held meanwhile.
    pub async fn stop(self) {
        if let Some((inbound, server, accepting)) = self.inbound {
            server.stop_keep_alive();
            self.member.contention.drain().await;
            let _ = timeout(self.member.config.store.ttl, inbound.forwards_stopped()).await;
            drop(accepting);
            let cleanup = self.member.config.leases.iter().map(|lease| lease.budget.cleanup).max();
            if timeout(cleanup.unwrap_or(crate::config::Budget::default().cleanup), server.close())
                .await
                .is_err()
            {
                tracing::warn!(
                    "stopping with requests still open, because the cleanup time has run out"
                );
            }
        }
        self.member.contention.update_all(|facts| facts.draining = true);
        self.driver.stop().await;
    }
}

/// Two sidecars that shared a folder would wipe each other's memory of their processes.
fn lock_state(config: &Config) -> anyhow::Result<File> {
    let folder = &config.state_dir;
    let file = std::fs::create_dir_all(folder)
        .and_then(|()| File::create(folder.join(format!("{}.sidecar.lock", config.service))));
    let file = file.with_context(|| {
        format!("cannot write to {}. Set state_dir to a writable folder", folder.display())
    })?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another sidecar of `{}` uses {}. Give each its own state_dir (PICKET_STATE_DIR)",
                config.service,
                folder.display()
            )
        }
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock a file in {}", folder.display()))
        }
    }
}

/// Where the other members reach the inbound port.
fn advertised(config: &Config, bound: SocketAddr) -> anyhow::Result<String> {
    if let Some(named) = &config.listen.advertise {
        return Ok(named.clone());
    }
    let ip = match (bound.ip(), &config.store.url) {
        (ip, _) if !ip.is_unspecified() => ip,
        // Members that share a file share a host.
        (_, StoreUrl::Sqlite(_)) => Ipv4Addr::LOCALHOST.into(),
        _ => {
            let interfaces = if_addrs::get_if_addrs()
                .context("cannot list this host's addresses. Set listen.advertise")?;
            let reachable = interfaces
                .iter()
                .filter(|it| !it.is_loopback() && !it.is_link_local())
                .map(|it| it.ip());
            reachable.min_by_key(IpAddr::is_ipv6).unwrap_or(Ipv4Addr::LOCALHOST.into())
        }
    };
    Ok(SocketAddr::new(ip, bound.port()).to_string())
}
