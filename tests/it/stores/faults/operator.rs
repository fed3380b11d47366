//! What an operator can do to each store, with that store's own tools.

use crate::support::servers::{Daemon, Etcd, Kubernetes, Postgres, command, output};

pub trait Operator {
    fn url(&self) -> String;

    fn kubeconfig(&self) -> String {
        String::new()
    }

    fn server(&mut self) -> &mut Daemon;

    /// Starts the stopped server, and waits for it.
    fn start(&mut self);

    fn delete_all(&self, kind: &str);

    fn back_up(&self);

    /// Stands for the time since the backup, so that the restored store cannot soon catch up.
    fn use_up_versions(&self);

    fn restore(&mut self);
}

impl Operator for Etcd {
    fn url(&self) -> String {
        self.url()
    }

    fn server(&mut self) -> &mut Daemon {
        &mut self.nodes[0]
    }

    fn start(&mut self) {
        self.nodes[0].start();
        self.wait_for(0);
    }

    fn delete_all(&self, kind: &str) {
        self.ctl(&format!("del --prefix /picket/jobs/{kind}/"));
    }

    fn back_up(&self) {
        self.back_up();
    }

    fn use_up_versions(&self) {
        let url = format!("http://127.0.0.1:{}/v3/kv/put?[1-500]", self.ports[0]);
        let curl = format!(r#"curl -fsS --noproxy * -d {{"key":"eA=="}} {url}"#);
        output(&mut command(&curl)).unwrap();
    }

    fn restore(&mut self) {
        self.restore();
    }
}

impl Operator for Postgres {
    fn url(&self) -> String {
        self.url("postgres")
    }

    fn server(&mut self) -> &mut Daemon {
        &mut self.server
    }

    fn start(&mut self) {
        self.server.start();
        self.wait();
    }

    fn delete_all(&self, kind: &str) {
        self.sql(&format!("DELETE FROM picket_records WHERE kind = '{kind}'"));
    }

    fn back_up(&self) {
        self.dump();
    }

    fn use_up_versions(&self) {
        self.sql("UPDATE picket_counters SET version = version + 100000");
    }

    fn restore(&mut self) {
        self.restore_dump();
    }
}

impl Operator for Kubernetes {
    fn url(&self) -> String {
        "kubernetes".into()
    }

    fn kubeconfig(&self) -> String {
        self.kubeconfig.display().to_string()
    }

    fn server(&mut self) -> &mut Daemon {
        &mut self.server
    }

    fn start(&mut self) {
        self.server.start();
        self.wait();
    }

    fn delete_all(&self, kind: &str) {
        self.kubectl(&format!("delete leases --wait=false -l picket/kind={kind}"));
    }

    fn back_up(&self) {
        self.etcd.back_up();
    }

    fn use_up_versions(&self) {
        self.etcd.use_up_versions();
    }

    fn restore(&mut self) {
        self.server.stop();
        self.etcd.restore();
        self.start();
    }
}
