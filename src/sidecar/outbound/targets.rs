//! Telling which resource a request is for, however its origin is spelled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use http::HeaderValue;
use prometheus::IntCounter;
use tokio::sync::Mutex;

use crate::clock::Moment;
use crate::config::{Config, Origin, Resource, ResourceUrl, Route, Segment, is_loopback};
use crate::http::{Code, Refusal, Request, Upstream};
use crate::metrics;
use crate::request::{self, Extent, Path};

const LOOKUPS_KEPT_FOR: Duration = Duration::from_secs(5);
const NAMES_REMEMBERED: usize = 4096;
const WHOLE_ORIGIN: &Route = &Route { method: None, segments: Vec::new() };

pub struct Target {
    pub resource: Resource,
    pub upstream: Upstream,
    pub host: HeaderValue,
    pub has_tenants: bool,
    pub stamped: IntCounter,
    /// Its `url`, its `via` and its local port.
    names: Vec<Origin>,
}

pub struct Targets {
    /// The longest prefix comes first.
    all: Vec<Target>,
    /// The targets at the address of a destination that names none, and until when that counts.
    found: DashMap<Origin, (Moment, Vec<usize>)>,
    addresses: DashMap<String, Arc<Mutex<Lookup>>>,
}

/// The last one of a name.
#[derive(Default)]
struct Lookup {
    found: Arc<[IpAddr]>,
    /// It answers those who asked before then: when it began, or a while after it failed.
    good_until: Moment,
}

impl Target {
    fn new(resource: &Resource, origin: &Origin) -> anyhow::Result<Self> {
        let mut names = vec![origin.clone()];
        let default_port = if origin.https { 443 } else { 80 };
        if origin.port == 443 && origin.https {
            // The application speaks plain HTTP, so its URL has no reason to name port 443.
            names.push(Origin { port: 80, ..origin.clone() });
        }
        names.extend(resource.via.clone());
        names.extend(resource.listen.map(Origin::from));
        let host = origin.to_string();
        let is_tenant =
            |segment: &Segment| matches!(segment, Segment::Parameter(name) if name == "tenant");
        Ok(Self {
            upstream: Upstream::new(
                resource.via.as_ref().unwrap_or(origin).clone(),
                resource.tls.as_ref(),
            )?,
            host: host.strip_suffix(&format!(":{default_port}")).unwrap_or(&host).parse()?,
            has_tenants: resource.route.iter().flat_map(|route| &route.segments).any(is_tenant),
            stamped: metrics::STAMPED.with_label_values(&[&resource.name]),
            resource: resource.clone(),
            names,
        })
    }

    pub fn is_tcp(&self) -> bool {
        matches!(self.resource.url, ResourceUrl::Tcp(_))
    }

    /// A request to the resource's `listen` port names that port, which means nothing further on.
    pub fn is_local_port(&self, destination: &Origin) -> bool {
        self.resource.listen.is_some_and(|listen| {
            listen.port() == destination.port && is_loopback(&destination.host)
        }) && !same(&self.names[0], destination)
    }

    fn prefix(&self) -> &Route {
        match &self.resource.url {
            ResourceUrl::Http { prefix, .. } => prefix,
            ResourceUrl::Tcp(_) | ResourceUrl::Postgres(_) => WHOLE_ORIGIN,
        }
    }

    fn is_named(&self, origin: &Origin) -> bool {
        self.names.iter().any(|name| same(name, origin))
    }
}

fn same(a: &Origin, b: &Origin) -> bool {
    a.port == b.port && a.host.trim_end_matches('.') == b.host.trim_end_matches('.')
}

fn is_address(origin: &Origin) -> bool {
    origin.host.parse::<IpAddr>().is_ok()
}

/// A request sent to one of these ports would come back, again and again.
fn refuse_loop(config: &Config, target: &Target) -> anyhow::Result<()> {
    let origin = &target.upstream.origin;
    let mut own =
        config.resources.iter().filter_map(|it| it.listen).chain([config.listen.outbound()]);
    let loops = own.any(|port| {
        same(origin, &port.into())
            || origin.host == "localhost" && port == (Ipv4Addr::LOCALHOST, origin.port).into()
    });
    anyhow::ensure!(
        !loops,
        "the resource `{}` leads to {origin}, which is picket's own port. Name the real server in its `url` or `via`",
        target.resource.name
    );
    Ok(())
}

impl Targets {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut all = Vec::new();
        for resource in &config.resources {
            if let ResourceUrl::Http { origin, .. } | ResourceUrl::Tcp(origin) = &resource.url {
                all.push(Target::new(resource, origin)?);
            }
        }
        all.iter().try_for_each(|target| refuse_loop(config, target))?;
        all.sort_by_key(|target| std::cmp::Reverse(target.prefix().segments.len()));
        Ok(Self { all, found: DashMap::new(), addresses: DashMap::new() })
    }

    /// The resource that serves the request's origin, and whether the path lies under its prefix.
    pub async fn find(
        &self,
        destination: &Origin,
        request: &Request,
    ) -> Result<Option<(&Target, bool)>, Refusal> {
        let named = self.all.iter().find(|target| target.is_named(destination));
        // Through a local port, the resource's neighbours at its origin are protected too.
        let origin =
            named.filter(|it| it.is_local_port(destination)).map_or(destination, |it| &it.names[0]);
        if let Some(target) = self.under_prefix(request, |_, target| target.is_named(origin))? {
            return Ok(Some((target, true)));
        }
        Box::pin(async {
            let host = request::host(request);
            if let Some(host) = &host
                && let Some(target) =
                    self.under_prefix(request, |_, target| target.is_named(host))?
            {
                return Ok(Some((target, true)));
            }
            let host = host.as_ref().unwrap_or(origin);
            let there = self.at_address(origin, is_address(host)).await;
            let target = self.under_prefix(request, |index, _| there.contains(&index))?;
            if target.is_none() && named.is_none() {
                self.rule_out(host).await?;
            }
            Ok(target.map(|target| (target, true)).or(named.map(|target| (target, false))))
        })
        .await
    }

    /// A resource that a connection to `destination` would reach.
    pub async fn at(&self, destination: &Origin) -> Option<&Target> {
        match self.all.iter().find(|target| target.is_named(destination)) {
            None => {
                let there = self.at_address(destination, is_address(destination)).await;
                there.first().map(|index| &self.all[*index])
            }
            named => named,
        }
    }

    /// A bare address could be that of a resource whose name has not resolved yet.
    pub async fn rule_out(&self, named: &Origin) -> Result<(), Refusal> {
        if !is_address(named) {
            return Ok(());
        }
        for target in self.all.iter().filter(|it| it.resource.via.is_none()) {
            let url = &target.names[0];
            if url.port == named.port && !self.has_resolved(&url.host).await {
                return Err(Code::Unreachable.because(format!(
                    "{named} may be the resource `{}`, whose name {} does not resolve. Nothing was sent. \
                     Mend that name, or call this server by a name of its own.",
                    target.resource.name, url.host
                )));
            }
        }
        Ok(())
    }

    fn under_prefix(
        &self,
        request: &Request,
        serves: impl Fn(usize, &Target) -> bool + Copy,
    ) -> Result<Option<&Target>, Refusal> {
        let candidates =
            self.all.iter().enumerate().filter(move |(index, target)| serves(*index, target));
        if let Some((_, only)) =
            candidates.clone().next().filter(|(_, it)| it.prefix().segments.is_empty())
        {
            return Ok(Some(only));
        }
        let found = Path::new(request.uri().path())
            .find(candidates.map(|(index, it)| (index, it.prefix())), Extent::Prefix)?;
        Ok(found.map(|(index, _)| &self.all[index]))
    }

    /// Both sides are looked up together, so two names that move together are always found equal.
    /// An application that uses a bare address may have newer news than any lookup so far, so there
    /// only a fresh one can show that it is no resource's.
    async fn at_address(&self, destination: &Origin, is_bare: bool) -> Vec<usize> {
        let rivals = self.all.iter().enumerate().flat_map(|(index, target)| {
            let names = target.names.iter().filter(|name| name.port == destination.port);
            names.map(move |name| (index, name))
        });
        let rivals: Vec<_> = rivals.collect();
        if rivals.is_empty() {
            return Vec::new();
        }
        if let Some((until, there)) = self.found.get(destination).as_deref()
            && Moment::now() < *until
            && !(is_bare && there.is_empty())
        {
            return there.clone();
        }
        let (theirs, mut there) = (self.resolve(&destination.host).await, Vec::new());
        for (index, name) in rivals {
            if self.resolve(&name.host).await.iter().any(|address| theirs.contains(address)) {
                there.push(index);
            }
        }
        if self.found.len().max(self.addresses.len()) >= NAMES_REMEMBERED {
            self.found.clear();
            self.addresses.retain(|host, _| {
                self.all.iter().flat_map(|it| &it.names).any(|name| name.host == *host)
            });
        }
        self.found.insert(destination.clone(), (Moment::now() + LOOKUPS_KEPT_FOR, there.clone()));
        there
    }

    fn lookup(&self, host: &str) -> Arc<Mutex<Lookup>> {
        self.addresses.entry(host.to_owned()).or_default().clone()
    }

    async fn has_resolved(&self, host: &str) -> bool {
        let is_known = !self.lookup(host).lock().await.found.is_empty();
        is_known || !self.resolve(host).await.is_empty()
    }

    /// All who ask during one lookup share the next. While the resolver fails, a name keeps the
    /// addresses that it last had.
    async fn resolve(&self, host: &str) -> Arc<[IpAddr]> {
        let asked = Moment::now();
        let mut last = self.lookup(host).lock_owned().await;
        if asked >= last.good_until {
            let began = Moment::now();
            match tokio::net::lookup_host((host, 0)).await {
                Ok(found) => {
                    last.found = found.map(|address| reached(address.ip())).collect();
                    last.good_until = began;
                }
                Err(_) => last.good_until = Moment::now() + LOOKUPS_KEPT_FOR,
            }
        }
        last.found.clone()
    }
}

/// Where the kernel really sends a connection to this address.
fn reached(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}
