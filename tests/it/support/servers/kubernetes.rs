use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{Daemon, Etcd, Pki, command, lasting_port, open_folder, output, text};

/// An API server with RBAC, and no nodes.
pub struct Kubernetes {
    pub server: Daemon,
    pub etcd: Etcd,
    /// The administrator's.
    pub kubeconfig: PathBuf,
    pki: Pki,
    port: u16,
    folder: TempDir,
}

impl Kubernetes {
    /// Where tests/setup puts the programs.
    pub const BIN: &str = "/opt/k8s/bin";

    pub fn start() -> Self {
        let (etcd, pki, folder, port) =
            (Etcd::start(1), Pki::create(), open_folder(), lasting_port());
        let [cert, key] = ["server.crt", "server.key"].map(|name| pki.file(name));
        let tokens = folder.path().join("tokens.csv");
        fs::write(&tokens, "admin-token,admin,admin,system:masters\n").unwrap();
        let line = format!(
            "{}/kube-apiserver --etcd-servers http://127.0.0.1:{} --bind-address 127.0.0.1 \
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none --secure-port {port} \
             --service-cluster-ip-range 10.96.0.0/24 --authorization-mode RBAC \
             --token-auth-file {} --tls-cert-file {cert} \
             --tls-private-key-file {key} --service-account-issuer https://127.0.0.1:{port} \
             --service-account-key-file {cert} --service-account-signing-key-file {key}",
            Self::BIN,
            etcd.ports[0],
            text(&tokens),
        );
        let server = Daemon::spawn(&line, folder.path().join("log"), Signal::KILL);
        let mut cluster = Self { server, etcd, kubeconfig: PathBuf::new(), pki, port, folder };
        cluster.kubeconfig = cluster.kubeconfig_with("admin", "admin-token");
        cluster.wait();
        cluster
    }

    pub fn wait(&mut self) {
        let mut probe = self.command("get --raw /readyz");
        self.server.wait_until(|| output(&mut probe).is_ok());
        let mut probe = self.command("get --raw /api/v1/namespaces/default");
        self.server.wait_until(|| output(&mut probe).is_ok());
    }

    /// Writes a kubeconfig that reads its token from a file, as a pod does. Call it again to
    /// rotate the token.
    pub fn kubeconfig_with(&self, user: &str, token: &str) -> PathBuf {
        let file = self.folder.path().join(user);
        let token_file = file.with_extension("token");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": user } }],
            "clusters": [{ "name": "test", "cluster": {
                "server": format!("https://127.0.0.1:{}", self.port),
                "certificate-authority": self.pki.file("ca.crt"),
            }}],
            "users": [{ "name": user, "user": { "tokenFile": token_file } }],
        });
        fs::write(&token_file, token).unwrap();
        fs::write(&file, config.to_string()).unwrap();
        file
    }

    /// curl's arguments for a request to `path` with that token.
    pub fn curl(&self, token: &str, path: &str) -> [String; 5] {
        let url = format!("https://127.0.0.1:{}{path}", self.port);
        ["--cacert".into(), self.pki.file("ca.crt"), "--oauth2-bearer".into(), token.into(), url]
    }

    pub fn apply(&self, yaml: &str) {
        let file = self.folder.path().join("applied.yaml");
        fs::write(&file, yaml).unwrap();
        self.kubectl(&format!("apply --validate=false -f {}", text(&file)));
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let (config, cache) = (text(&self.kubeconfig), text(self.folder.path()));
        command(&format!(
            "{}/kubectl --kubeconfig {config} --cache-dir {cache} {arguments}",
            Self::BIN
        ))
    }

    pub fn kubectl(&self, arguments: &str) -> String {
        output(&mut self.command(arguments)).unwrap()
    }
}
