//! Each real store, and the ways in which it fails.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::network::{Link, Network};
use crate::support::picket::Picket;
use crate::support::servers::{Daemon, Etcd, Kubernetes, Postgres};
use crate::support::wait::PATIENCE;

pub enum Store {
    /// The file, and the connection that keeps it locked during a fault.
    Sqlite(PathBuf, Option<rusqlite::Connection>),
    Etcd(Etcd),
    Postgres(Postgres),
    Kubernetes(Box<Kubernetes>),
}

impl Store {
    pub fn sqlite(folder: &Path) -> Self {
        Self::Sqlite(folder.join("picket.db"), None)
    }

    /// Short, yet long enough for the store to answer on a busy machine.
    pub fn ttl(&self) -> Duration {
        Duration::from_millis(if matches!(self, Self::Kubernetes(_)) { 3600 } else { 1500 })
    }

    /// Points `picket` at the store, over a link of its own unless the store is a file.
    pub fn attach(&self, picket: Picket, network: &Network) -> (Picket, Option<Link>) {
        let link_to = |port: u16| network.link_to(([127, 0, 0, 1], port).into());
        let (link, picket, url) = match self {
            Self::Sqlite(..) => return (picket, None),
            Self::Etcd(etcd) => (link_to(etcd.ports[0]), picket, "etcd://LINK"),
            Self::Postgres(it) => (link_to(it.port), picket, "postgres://postgres@LINK/postgres"),
            Self::Kubernetes(cluster) => {
                let mut config: Value =
                    serde_json::from_slice(&fs::read(&cluster.kubeconfig).unwrap()).unwrap();
                let server = &mut config["clusters"][0]["cluster"]["server"];
                let link =
                    link_to(server.as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap());
                *server = format!("https://{}", link.address).into();
                let file = picket.config.with_extension("kubeconfig");
                fs::write(&file, config.to_string()).unwrap();
                (link, picket.env("KUBECONFIG", file.display()), "kubernetes://default")
            }
        };
        (
            picket.env("PICKET_STORE__URL", url.replace("LINK", &link.address.to_string())),
            Some(link),
        )
    }

    /// Kills or freezes the server. A file has none, so it is locked.
    pub fn fail(&mut self, kill: bool) {
        if let Self::Sqlite(file, locked) = self {
            let connection = locked.insert(rusqlite::Connection::open(file).unwrap());
            connection.busy_timeout(PATIENCE).unwrap();
            connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        }
        self.server().into_iter().for_each(|it| if kill { it.stop() } else { it.freeze() });
    }

    pub fn recover(&mut self, killed: bool) {
        self.server().into_iter().for_each(|it| if killed { it.start() } else { it.thaw() });
        match self {
            Self::Sqlite(_, locked) => *locked = None,
            Self::Etcd(etcd) => etcd.wait_for(0),
            Self::Postgres(postgres) => postgres.wait(),
            Self::Kubernetes(cluster) => cluster.wait(),
        }
    }

    fn server(&mut self) -> Option<&mut Daemon> {
        match self {
            Self::Sqlite(..) => None,
            Self::Etcd(etcd) => Some(&mut etcd.nodes[0]),
            Self::Postgres(postgres) => Some(&mut postgres.server),
            Self::Kubernetes(cluster) => Some(&mut cluster.server),
        }
    }
}
