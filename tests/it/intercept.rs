//! `picket intercept`. Rules are installed only in network namespaces that a test has made.

use crate::support::picket::Site;

const CONFIG: &str = "
service: jobs
app: { url: 'http://127.0.0.1:8080' }
leases: { leader: {}, tasks: {} }
resources:
  four: { url: 'http://10.9.0.2:9000', lease: leader, fence: resource, listen: '127.0.0.1:9002' }
  six: { url: 'http://[fd09::2]:9000', lease: leader, fence: resource, listen: '127.0.0.1:9001' }
operations:
  tick: { input: { route: POST /tick }, owner: { lease: tasks } }
";

#[tokio::test]
async fn only_declared_http_ports_are_captured() {
    let site = Site::new();
    let yaml = "
service: jobs
leases: { leader: {} }
resources:
  plain: { url: 'http://ledger.test:9000', lease: leader, fence: gate }
  secure: { url: 'https://search.test', lease: leader, fence: resource }
  cache: { url: 'tcp://cache.test:6379', listen: '127.0.0.1:6379', lease: leader, fence: none }
";
    let a = site.member("a", yaml).without_env("PICKET_LISTEN__");
    let rules = a.output(&["intercept", "--print"]).await.stdout;
    assert!(rules.contains("tcp dport { 80, 443, 9000 } redirect to :7411"), "{rules}");
    assert!(!rules.contains("prerouting"), "{rules}");
}

#[tokio::test]
async fn a_port_that_a_redirect_cannot_reach_is_refused() {
    let site = Site::new();
    let finished = site.member("a", CONFIG).output(&["intercept", "--print"]).await;
    assert_eq!(finished.status.code(), Some(2));
    assert!(finished.stderr.contains("listen.outbound"), "{finished:?}");
}

#[tokio::test]
async fn an_application_under_the_sidecars_uid_is_refused() {
    let site = Site::new();
    let uid = rustix::process::geteuid().as_raw().to_string();
    let finished = site.member("a", CONFIG).output(&["rejoin", "--proxy-uid", &uid]).await;
    assert_eq!(finished.status.code(), Some(1));
    assert!(finished.stderr.contains("would not be intercepted"), "{finished:?}");
}

mod as_root {
    use std::fs;
    use std::process::Command;

    use super::CONFIG;
    use crate::support::nginx::{self, NGINX};
    use crate::support::picket::{BINARY, Site};
    use crate::support::process::{self, Process};
    use crate::support::wait::{wait_for, wait_until};

    /// The sidecar is root here, and the application is another user.
    const AS_APP: &str = "setpriv --reuid=1000 --regid=1000 --clear-groups";
    const SERVER: [&str; 2] = ["10.9.0.2", "[fd09::2]"];

    struct Namespace(Process);

    impl Namespace {
        async fn new(site: &Site, name: &str) -> Self {
            let mut command = process::command("unshare");
            command.args(["--net", "sh", "-c", "ip link set lo up && echo up && exec sleep 600"]);
            let holder = Process::spawn(&mut command, &site.path().join(name));
            holder.wait_for_stdout("up").await;
            Self(holder)
        }

        fn command(&self, program: &str) -> Command {
            let mut command = process::command("nsenter");
            command.args(["--net", "--target", &self.0.pid().to_string(), program]);
            command
        }

        /// The script's output, or its status where it fails.
        fn try_run(&self, script: &str) -> Result<String, i32> {
            let output = self.command("sh").args(["-ec", script]).output().unwrap();
            eprint!("{}", String::from_utf8_lossy(&output.stderr));
            match output.status.code().unwrap() {
                0 => Ok(String::from_utf8(output.stdout).unwrap()),
                status => Err(status),
            }
        }

        fn run(&self, script: &str) -> String {
            self.try_run(script).unwrap_or_else(|status| panic!("{script}: status {status}"))
        }

        fn curl(&self, arguments: &str) -> Result<String, i32> {
            self.try_run(&format!("{AS_APP} curl -qsSg --max-time 30 {arguments}"))
        }
    }

    /// A pod with an application, and a server outside it. Both answer with the fence they got.
    struct Network {
        pod: Namespace,
        outside: Namespace,
        picket: String,
        _servers: [Process; 2],
        site: Site,
    }

    impl Network {
        async fn new() -> Self {
            let site = Site::new();
            let pod = Namespace::new(&site, "pod").await;
            let outside = Namespace::new(&site, "outside").await;
            pod.run(&format!("ip link add eth0 type veth peer eth0 netns {}", outside.0.pid()));
            for (namespace, numbers) in [(&pod, "1"), (&outside, "2 3")] {
                namespace.run(&format!(
                    "for n in {numbers}; do
                       ip address add 10.9.0.$n/24 dev eth0
                       ip address add fd09::$n/64 dev eth0 nodad
                     done
                     ip link set eth0 up"
                ));
            }
            let server = |ports: &[u16]| {
                let listen = ports.iter().map(|port| format!("listen [::]:{port} ipv6only=off;"));
                let listen = listen.collect::<String>();
                format!("server {{ {listen} return 200 'fence=$http_picket_fence'; }}")
            };
            let servers = [
                nginx::start(pod.command(NGINX), &site.path().join("app"), &server(&[8080])).await,
                nginx::start(
                    outside.command(NGINX),
                    &site.path().join("far"),
                    &server(&[9000, 9100]),
                )
                .await,
            ];
            let config = site.path().join("picket.yaml");
            fs::write(&config, CONFIG).unwrap();
            let picket = format!("{BINARY} --config {}", config.display());
            Self { pod, outside, picket, _servers: servers, site }
        }

        fn intercept(&self, flags: &str) {
            self.pod.run(&format!("{} intercept --proxy-uid 0 {flags}", self.picket));
        }

        fn spawn(&self, name: &str, script: &str) -> Process {
            Process::spawn(
                self.pod.command("sh").args(["-c", script]),
                &self.site.path().join(name),
            )
        }

        /// Once it leads.
        async fn sidecar(&self) -> Process {
            let sidecar = self.spawn("sidecar", &format!("exec {} run", self.picket));
            wait_until("the sidecar to lead", async || {
                self.pod.curl("10.9.0.2:9000").is_ok_and(|answer| is_stamped(&answer))
            })
            .await;
            sidecar
        }
    }

    fn is_stamped(answer: &str) -> bool {
        answer.strip_prefix("fence=").is_some_and(|fence| fence.parse::<u64>().is_ok())
    }

    #[tokio::test]
    async fn both_families_are_stamped_each_way_and_fail_closed_without_the_sidecar() {
        let network = Network::new().await;
        let Network { pod, outside, .. } = &network;
        network.intercept("");
        let rules = pod.run("/usr/sbin/nft list ruleset");
        network.intercept("");
        assert_eq!(pod.run("/usr/sbin/nft list ruleset"), rules);
        let sidecar = network.sidecar().await;

        for server in SERVER {
            for disguise in ["", "-H 'Host: elsewhere.test'", "-H 'Picket-Fence: forged'"] {
                let answer = pod.curl(&format!("-d x {disguise} http://{server}:9000/")).unwrap();
                assert!(is_stamped(&answer), "{server} {disguise}: {answer}");
            }
        }
        assert!(is_stamped(&pod.curl("-d x http://127.0.0.1:9001/").unwrap()));
        for address in ["10.9.0.1", "[fd09::1]"] {
            let answer = outside.curl(&format!("-d x http://{address}:8080/tick")).unwrap();
            assert!(is_stamped(&answer), "{address}: {answer}");
            assert_eq!(outside.curl(&format!("http://{address}:8080/health")).unwrap(), "fence=");
        }

        sidecar.kill().await;
        for server in SERVER {
            assert_eq!(pod.curl(&format!("-d x http://{server}:9000/")), Err(7));
            assert_eq!(pod.curl(&format!("http://{server}:9100/")).unwrap(), "fence=");
        }
        assert_eq!(outside.curl("-d x http://10.9.0.1:8080/tick"), Err(7));

        network.intercept("--remove");
        network.intercept("--remove");
        assert_eq!(pod.run("/usr/sbin/nft list ruleset"), "");
    }

    #[tokio::test]
    async fn other_traffic_on_a_captured_port_passes_unchanged() {
        let network = Network::new().await;
        let Network { pod, outside, .. } = &network;
        network.intercept("");
        let _sidecar = network.sidecar().await;
        for neighbour in ["10.9.0.3", "[fd09::3]"] {
            assert_eq!(pod.curl(&format!("-d x http://{neighbour}:9000/")).unwrap(), "fence=");
        }
        // Straight to the proxy's port, it is answered and does not loop.
        let status = pod.curl("-o /dev/null -w '%{http_code}' http://127.0.0.1:7411/").unwrap();
        assert!(status.starts_with(['4', '5']), "{status}");

        // A protocol in which the server speaks first.
        let mut greeter = outside.command("busybox");
        greeter.args(["nc", "-ll", "-p", "9200", "-e", "echo", "220 hello"]);
        let _greeter = Process::spawn(&mut greeter, &network.site.path().join("greeter"));
        outside.run(
            "/usr/sbin/nft 'table ip moved { chain in { type nat hook prerouting priority -100
               ip daddr 10.9.0.3 tcp dport 9000 redirect to :9200; }; }'",
        );
        let listen = format!("{AS_APP} bash -c 'head -n 1 </dev/tcp/10.9.0.3/9000'");
        let greeting =
            async || pod.try_run(&format!("timeout 30 {listen}")).ok().filter(|it| !it.is_empty());
        assert_eq!(wait_for("the greeting", greeting).await, "220 hello\n");
    }

    /// As a mesh does it: all but its own and loopback traffic goes to its proxy, either way.
    const MESH_RULES: &str = "table ip mesh {
        chain out { type nat hook output priority -100
            meta skuid 1337 return; ip daddr 127.0.0.1 return; ip protocol tcp redirect to :15001; }
        chain in { type nat hook prerouting priority -100; ip protocol tcp redirect to :15001; }
    }";
    const MESH_PROXY: &str = "
global
    uid 1337
    maxconn 100
listen mesh
    bind :15001
    mode http
    timeout connect 30s
    timeout client 30s
    timeout server 30s
    http-response add-header X-Mesh %[dst_port]
    server original 0.0.0.0
";

    #[tokio::test]
    async fn the_explicit_ports_work_beside_a_mesh_that_redirects_everything() {
        let network = Network::new().await;
        let Network { pod, outside, picket, site, .. } = &network;
        pod.run(&format!("/usr/sbin/nft '{MESH_RULES}'"));
        let config = site.path().join("mesh.cfg");
        fs::write(&config, MESH_PROXY).unwrap();
        let _mesh =
            network.spawn("mesh", &format!("exec /usr/sbin/haproxy -f {}", config.display()));
        let run = |name, address| {
            format!(
                "PICKET_MEMBER={name} PICKET_LISTEN__ADVERTISE={address}:7410 exec {picket} run"
            )
        };
        let _sidecar = network.spawn("sidecar", &run("pod", "10.9.0.1"));
        // The port that the mesh was asked for, if the request had a fence.
        let through = |from: &Namespace, request: &str| {
            let answer = from.curl(&format!("-d x -w ' %header{{x-mesh}}' {request}")).ok()?;
            answer.split_once(' ').filter(|it| is_stamped(it.0)).map(|it| it.1.to_owned())
        };
        let proxied = "--proxy 127.0.0.1:7411 http://10.9.0.2:9000/";
        assert_eq!(wait_for("the pod to lead", async || through(pod, proxied)).await, "9000");
        assert_eq!(through(pod, "http://127.0.0.1:9002/").unwrap(), "9000");
        assert_eq!(through(outside, "http://10.9.0.1:7410/tick").unwrap(), "7410");

        let mut standby = outside.command("sh");
        standby
            .args(["-c", &run("outside", "10.9.0.2")])
            .env("PICKET_APP__URL", "http://127.0.0.1:9100");
        let standby = Process::spawn(&mut standby, &site.path().join("standby"));
        standby.wait_for_log("the sidecar is ready").await;
        assert_eq!(through(outside, "http://10.9.0.2:7410/tick").unwrap(), "7410", "a forward");
    }

    #[tokio::test]
    async fn a_resource_whose_name_moves_is_protected_at_once_by_address_and_by_alias() {
        let network = Network::new().await;
        let Network { pod, picket, site, .. } = &network;
        let hosts = site.path().join("hosts");
        let point_to = |address| fs::write(&hosts, format!("{address} ledger.test alias.test\n"));
        point_to("10.9.0.2").unwrap();
        let _sidecar = network.spawn(
            "sidecar",
            &format!(
                "PICKET_RESOURCES__FOUR__URL=http://ledger.test:9000 \
                 exec unshare --mount sh -c 'mount --bind {} /etc/hosts && exec {picket} run'",
                hosts.display()
            ),
        );
        let write = |host| pod.curl(&format!("-d x --proxy 127.0.0.1:7411 http://{host}:9000/"));
        let leads = async || write("ledger.test").is_ok_and(|answer| is_stamped(&answer));
        wait_until("the sidecar to lead", leads).await;

        assert_eq!(write("10.9.0.3").unwrap(), "fence=");
        point_to("10.9.0.3").unwrap();
        for host in ["alias.test", "10.9.0.3"] {
            assert!(is_stamped(&write(host).unwrap()), "{host}");
        }
    }

    #[tokio::test]
    async fn a_connection_that_is_older_than_the_rules_is_no_way_round() {
        let network = Network::new().await;
        // With connections tracked already, as under a firewall, NAT leaves this one alone.
        network.pod.run(
            "/usr/sbin/nft 'table ip earlier { chain out { type nat hook output priority 0
               tcp dport 1 redirect to :2; }; }'",
        );
        let script = r#"exec 3<>/dev/tcp/10.9.0.2/9000; trap "go=1" USR1; echo connected
            until [ $go ]; do sleep 0.05; done
            printf "POST / HTTP/1.0\r\n\r\n" >&3; cat <&3"#;
        let client = network.spawn("client", &format!("exec {AS_APP} bash -c '{script}'"));
        client.wait_for_stdout("connected").await;
        network.intercept("");
        client.signal(rustix::process::Signal::USR1);
        client.exited().await;
        assert_eq!(client.stdout(), "connected\n");
    }
}
