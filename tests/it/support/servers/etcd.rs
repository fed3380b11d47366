use std::fs;
use std::net::SocketAddr;

use picket::config::StoreUrl;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Daemon, Pki, command, lasting_port, open_folder, output, text};

pub struct Etcd {
    pub nodes: Vec<Daemon>,
    pub ports: Vec<u16>,
    /// Each node's place in the cluster, as flags that a restore takes too.
    identities: Vec<String>,
    client_flags: String,
    scheme: &'static str,
    folder: TempDir,
}

impl Etcd {
    pub fn start(nodes: usize) -> Self {
        Self::launch(nodes, "http", "", String::new())
    }

    /// One node that demands a client certificate, and forgets a token after a second's rest.
    pub fn start_with_tls(pki: &Pki) -> Self {
        let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|name| pki.file(name));
        let flags = format!(
            "--cert-file {cert} --key-file {key} --trusted-ca-file {ca} --client-cert-auth \
             --auth-token-ttl 1 --bcrypt-cost 4"
        );
        Self::launch(1, "https", &flags, format!("--cacert {ca} --cert {cert} --key {key}"))
    }

    fn launch(count: usize, scheme: &'static str, flags: &str, client_flags: String) -> Self {
        let folder = open_folder();
        let ports: Vec<_> = (0..count).map(|_| lasting_port()).collect();
        let peers: Vec<_> =
            (0..count).map(|_| format!("http://127.0.0.1:{}", lasting_port())).collect();
        let cluster: Vec<_> =
            peers.iter().enumerate().map(|(n, peer)| format!("n{n}={peer}")).collect();
        let (mut nodes, mut identities) = (Vec::new(), Vec::new());
        for (n, (port, peer)) in ports.iter().zip(&peers).enumerate() {
            let identity = format!(
                "--name n{n} --data-dir {}/n{n} --initial-advertise-peer-urls {peer} --initial-cluster {}",
                text(folder.path()),
                cluster.join(",")
            );
            let line = format!(
                "etcd {identity} {flags} --listen-peer-urls {peer} --heartbeat-interval 50 \
                 --election-timeout 500 --listen-client-urls {scheme}://127.0.0.1:{port} \
                 --advertise-client-urls {scheme}://127.0.0.1:{port}"
            );
            nodes.push(Daemon::spawn(&line, folder.path().join(format!("n{n}.log")), Signal::KILL));
            identities.push(identity);
        }
        let mut etcd = Self { nodes, ports, identities, client_flags, scheme, folder };
        (0..count).for_each(|node| etcd.wait_for(node));
        etcd
    }

    pub fn wait_for(&mut self, node: usize) {
        let mut probe =
            self.etcdctl(node, "--dial-timeout 300ms --command-timeout 300ms get probe");
        self.nodes[node].wait_until(|| output(&mut probe).is_ok());
    }

    fn etcdctl(&self, node: usize, arguments: &str) -> std::process::Command {
        let Self { scheme, ports, client_flags, .. } = self;
        command(&format!(
            "etcdctl --endpoints {scheme}://127.0.0.1:{} {client_flags} {arguments}",
            ports[node]
        ))
    }

    pub fn ctl(&self, arguments: &str) -> String {
        output(&mut self.etcdctl(0, arguments)).unwrap()
    }

    pub fn status(&self, node: usize) -> serde_json::Value {
        let status = output(&mut self.etcdctl(node, "endpoint status -w json")).unwrap();
        serde_json::from_str::<serde_json::Value>(&status).unwrap()[0]["Status"].take()
    }

    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        format!("etcd://{}", hosts.join(","))
    }

    pub fn store_url(&self) -> StoreUrl {
        let origin = |port: &u16| SocketAddr::from(([127, 0, 0, 1], *port)).into();
        StoreUrl::Etcd(self.ports.iter().map(origin).collect())
    }

    pub fn back_up(&self) {
        self.ctl(&format!("snapshot save {}/backup", text(self.folder.path())));
    }

    pub fn restore(&mut self) {
        self.nodes.iter_mut().for_each(Daemon::stop);
        for (n, identity) in self.identities.iter().enumerate() {
            fs::remove_dir_all(self.folder.path().join(format!("n{n}"))).unwrap();
            self.ctl(&format!("snapshot restore {}/backup {identity}", text(self.folder.path())));
        }
        self.nodes.iter_mut().for_each(Daemon::start);
        self.wait_for(0);
    }
}
