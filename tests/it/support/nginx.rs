//! Debian's nginx, as one process in a test's folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::process::Process;
use super::wait::wait_until;

pub const NGINX: &str = "/usr/sbin/nginx";

/// `command` runs [`NGINX`], and `servers` goes in its `http` block. Returns once it listens.
pub async fn start(mut command: Command, folder: &Path, servers: &str) -> Process {
    fs::create_dir_all(folder).unwrap();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}}
         http {{ access_log off; {temporary} {servers} }}"
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
    let nginx = Process::spawn(&mut command, &folder.join("nginx"));
    let has_pid = async || fs::metadata(folder.join("pid")).is_ok_and(|file| file.len() > 0);
    wait_until("nginx to listen", has_pid).await;
    nginx
}
