//! The store, the listeners, and the login and TLS blocks that links share.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use humantime::format_duration;

use super::duration;
use crate::config::declare::parsed;
use crate::config::file::{self, Address, Parsed};
use crate::config::{Checked, Listen, Login, Place, Secret, StoreConfig, StoreUrl, Tls, url};

pub fn store(store: &file::Store, folder: &Path, place: &Place) -> Checked<StoreConfig> {
    let url = place.need(&store.url, "url", "sqlite:picket.db")?;
    let url = parsed(url::store(url, folder, store.tls.is_some()), &place.at("url"))?;
    let login = login(&store.user, &store.password, &store.password_file, folder, place)?;
    match url {
        StoreUrl::Sqlite(_) | StoreUrl::Kubernetes { .. } => {
            const WHY: &str = "applies only to etcd and PostgreSQL";
            forbid_login(&login, WHY, place)?;
            place.forbid(&[("tls", store.tls.is_some())], WHY)?;
        }
        StoreUrl::Etcd(_) if login.password.is_some() || login.password_file.is_some() => {
            place.need(&login.user, "user", "picket")?;
        }
        StoreUrl::Etcd(_) | StoreUrl::Postgres(_) => {}
    }

    let ttl = duration(&store.ttl, Duration::from_secs(8));
    let fits = (Duration::from_millis(100)..=Duration::from_secs(24 * 3600)).contains(&ttl);
    place.at("ttl").ensure(fits, "`ttl` is from 100ms to 24h", "the default is `8s`")?;
    let renew = duration(&store.renew, ttl / 4);
    let renew_within = duration(&store.renew_within, ttl / 2);
    // The holder must stop before others take over, even where its clock runs a tenth slower.
    let limit = ttl * 9 / 10;
    if renew + renew_within > limit {
        let [renew, within, limit] = [renew, renew_within, limit].map(format_duration);
        let at = place.at(if store.renew_within.is_some() { "renew_within" } else { "renew" });
        return Err(at.error(
            "a member could still be writing when another takes over",
            format!("bring `renew` ({renew}) plus `renew_within` ({within}) to at most {limit}, which is 90% of `ttl`"),
        ));
    }

    let fence_offset = store.fence_offset.unwrap_or(0);
    place.at("fence_offset").ensure(
        fence_offset < i64::MAX as u64,
        "this offset leaves no room for a fence under 2^63",
        "choose a number just over the highest fence that was ever granted",
    )?;
    let tls = tls(&store.tls, folder, place)?;
    Ok(StoreConfig { url, ttl, renew, renew_within, fence_offset, login, tls })
}

pub fn listen(listen: &file::Listen, folder: &Path, place: &Place) -> Checked<Listen> {
    if let Some(advertise) = &listen.advertise {
        let at = place.at("advertise");
        let origin = parsed(url::host_and_port(advertise, None), &at)?;
        let anywhere = origin.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        let help = "name this member's own address and port";
        at.ensure(!anywhere && origin.port != 0, "other members cannot reach this", help)?;
    }
    if let Some(tls) = &listen.tls {
        place.at("tls").need(&tls.cert_file, "cert_file", "tls.crt")?;
    }
    Ok(Listen {
        inbound: address(&listen.inbound),
        outbound: loopback(&listen.outbound, &place.at("outbound"))?,
        api: loopback(&listen.api, &place.at("api"))?,
        admin: address(&listen.admin),
        advertise: listen.advertise.clone(),
        tls: tls(&listen.tls, folder, place)?,
    })
}

pub fn address(address: &Option<Parsed<Address>>) -> Option<SocketAddr> {
    address.as_ref().map(|Parsed(Address(address))| *address)
}

pub fn loopback(declared: &Option<Parsed<Address>>, place: &Place) -> Checked<Option<SocketAddr>> {
    let address = address(declared);
    place.ensure(
        address.is_none_or(|address| address.ip().is_loopback()),
        "whoever reaches this port acts under this member's lease",
        "listen on loopback: `127.0.0.1:PORT` or `[::1]:PORT`",
    )?;
    Ok(address)
}

/// The `tls` block under `place`.
pub fn tls(tls: &Option<file::Tls>, folder: &Path, place: &Place) -> Checked<Option<Tls>> {
    let Some(tls) = tls else { return Ok(None) };
    if tls.cert_file.is_some() || tls.key_file.is_some() {
        place.at("tls").need(&tls.cert_file, "cert_file", "tls.crt")?;
        place.at("tls").need(&tls.key_file, "key_file", "tls.key")?;
    }
    let [ca_file, cert_file, key_file] = [&tls.ca_file, &tls.cert_file, &tls.key_file]
        .map(|path| path.as_ref().map(|path| folder.join(path)));
    Ok(Some(Tls { ca_file, cert_file, key_file, server_name: tls.server_name.clone() }))
}

pub fn login(
    user: &Option<String>,
    password: &Option<String>,
    file: &Option<PathBuf>,
    folder: &Path,
    place: &Place,
) -> Checked<Login> {
    let both = password.is_some() && file.is_some();
    place.forbid(&[("password", both)], "is given beside `password_file`")?;
    Ok(Login {
        user: user.clone(),
        password: password.clone().map(Secret),
        password_file: file.as_ref().map(|path| folder.join(path)),
    })
}

pub fn forbid_login(login: &Login, why: &str, place: &Place) -> Checked<()> {
    let keys = [
        ("user", login.user.is_some()),
        ("password", login.password.is_some()),
        ("password_file", login.password_file.is_some()),
    ];
    place.forbid(&keys, why)
}
