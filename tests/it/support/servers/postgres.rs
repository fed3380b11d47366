use std::fs;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::{Daemon, Pki, command, lasting_port, not_as_root, open_folder, output, text};

/// A server that trusts every user but `locked`, who needs TLS and a password.
pub struct Postgres {
    pub server: Daemon,
    pub port: u16,
    folder: TempDir,
}

fn run(line: &str) {
    output(&mut command(&format!("setpriv {} {line}", not_as_root()))).unwrap();
}

impl Postgres {
    /// The path of a program of the newest server that is installed.
    pub fn program(name: &str) -> String {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("run tests/setup").flatten();
        let programs = versions.map(|version| version.path().join("bin").join(name));
        text(&programs.filter(|program| program.exists()).max().expect("run tests/setup"))
    }

    pub fn start() -> Self {
        Self::launch(Self::initialise(), "")
    }

    pub fn start_with_tls(pki: &Pki) -> Self {
        let folder = Self::initialise();
        let [cert, key] = ["server.crt", "server.key"].map(|name| pki.file(name));
        run(&format!("install -m 600 {cert} {key} {}/data", text(folder.path())));
        Self::launch(folder, "-c ssl=on")
    }

    fn initialise() -> TempDir {
        let folder = open_folder();
        let data = text(&folder.path().join("data"));
        run(&format!(
            "{} -N -U postgres -A trust -E UTF8 --no-locale {data}",
            Self::program("initdb")
        ));
        let rules = "hostssl all locked all scram-sha-256\nhost all locked all reject\n\
                     host all all all trust\nhost replication all all trust\n";
        fs::write(format!("{data}/pg_hba.conf"), rules).unwrap();
        folder
    }

    fn launch(folder: TempDir, flags: &str) -> Self {
        let port = lasting_port();
        let line = format!(
            "{} {} -D {}/data -h 127.0.0.1 -p {port} -c unix_socket_directories= \
             -c max_prepared_transactions=2 -c max_connections=200 {flags}",
            not_as_root(),
            Self::program("postgres"),
            text(folder.path()),
        );
        let server = Daemon::spawn(&line, folder.path().join("log"), Signal::QUIT);
        let mut postgres = Self { server, port, folder };
        postgres.wait();
        postgres
    }

    pub fn wait(&mut self) {
        let mut probe = Self::psql(&self.url("postgres"), "SELECT");
        self.server.wait_until(|| output(&mut probe).is_ok());
    }

    pub fn url(&self, user: &str) -> String {
        format!("postgres://{user}@127.0.0.1:{}/postgres", self.port)
    }

    pub fn psql(url: &str, sql: &str) -> Command {
        let mut psql = command(&format!("{} -XAtq -v VERBOSITY=verbose", Self::program("psql")));
        psql.args([url, "-c", sql]);
        psql
    }

    /// Runs `sql` as the superuser.
    pub fn sql(&self, sql: &str) -> String {
        output(&mut Self::psql(&self.url("postgres"), sql)).unwrap()
    }

    pub fn dump(&self) {
        self.with_dump("pg_dump", "-Fc -f");
    }

    pub fn restore_dump(&self) {
        self.with_dump("pg_restore", "--clean");
    }

    fn with_dump(&self, program: &str, flags: &str) {
        let (url, folder) = (self.url("postgres"), text(self.folder.path()));
        run(&format!("{} -d {url} {flags} {folder}/dump", Self::program(program)));
    }

    /// A standby that has all that was written so far, and gets nothing more.
    pub fn lagging_replica(&self) -> Self {
        let folder = open_folder();
        let (data, url) = (text(&folder.path().join("data")), self.url("postgres"));
        run(&format!("{} -N -c fast -d {url} -D {data}", Self::program("pg_basebackup")));
        run(&format!("touch {data}/standby.signal"));
        Self::launch(folder, "")
    }

    /// PgBouncer in transaction mode, and the port that it listens on.
    pub fn pooler(&self, users: &[&str]) -> (Daemon, u16) {
        let (port, file) = (lasting_port(), |name| self.folder.path().join(name));
        let users: String = users.iter().map(|user| format!("\"{user}\" \"\"\n")).collect();
        fs::write(file("users"), users).unwrap();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\npool_mode = transaction\n\
             default_pool_size = 4\nauth_type = trust\nauth_file = {}\n",
            self.port,
            text(&file("users")),
        );
        fs::write(file("pgbouncer.ini"), settings).unwrap();
        let line =
            format!("{} /usr/sbin/pgbouncer {}", not_as_root(), text(&file("pgbouncer.ini")));
        let mut pooler = Daemon::spawn(&line, file("pgbouncer.log"), Signal::KILL);
        pooler.wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        (pooler, port)
    }
}
