use rustix::process::Signal;
use tempfile::TempDir;

use super::{Daemon, command, lasting_port, not_as_root, open_folder, output, text};

/// `tests/setup` leaves it out, for its size.
const PREFIX: &str = "/opt/opensearch";

pub struct OpenSearch {
    pub url: String,
    _running: (Daemon, TempDir),
}

impl OpenSearch {
    pub fn start() -> Self {
        let (folder, port, transport) = (open_folder(), lasting_port(), lasting_port());
        // It writes to its own home.
        let (user, home) = (not_as_root(), text(&folder.path().join("home")));
        output(&mut command(&format!("setpriv {user} cp -r {PREFIX}/libexec/opensearch {home}")))
            .expect("docs/guarantees.md says how to install OpenSearch");
        let line = format!(
            "{user} env OPENSEARCH_JAVA_HOME={PREFIX}/lib/jvm OPENSEARCH_TMPDIR={home}/logs \
             {home}/bin/opensearch -Ediscovery.type=single-node -Ehttp.port={port} \
             -Etransport.port={transport} -Ecluster.routing.allocation.disk.threshold_enabled=false"
        );
        let mut daemon = Daemon::spawn(&line, folder.path().join("log"), Signal::KILL);
        let url = format!("http://127.0.0.1:{port}");
        let health = format!("curl --fail --noproxy * {url}/_cluster/health");
        daemon.wait_until(|| output(&mut command(&health)).is_ok());
        Self { url, _running: (daemon, folder) }
    }
}
