use std::path::Path;
use std::time::Duration;

use picket::config::*;
use serde_json::Value;

use super::{picket, read};

const ORDERS: &str = "
service: orders
member: pod/a
app: { url: 'http://127.0.0.1:8080' }
store: sqlite:data/leases.db
leases: { orders: { shards: 32 }, leader: }
resources:
  order-book: { url: 'HTTP://Books/v1/', lease: orders, route: '/o/{id}', key: path.id, fence: gate }
channels:
  events:
    kind: topic
    schemas: { A: { key: body.id }, B: { key: body.order.id, aliases: { body.id: body.order.id } } }
operations:
  place: { input: { route: post /e, channel: events }, owner: { lease: orders, key: grouping_key } }
  peek: { input: { route: GET /e }, concurrency: per_key }
  unrouted: {}
";

#[test]
fn defaults_are_filled_in_and_paths_start_at_the_file() {
    let config = read(ORDERS, &[]).unwrap();
    assert_eq!(config.state_dir, Path::new("/etc/picket/.picket/pod%2Fa"));
    let StoreConfig { url, ttl, renew, renew_within, .. } = config.store;
    assert!(matches!(url, StoreUrl::Sqlite(it) if it == Path::new("/etc/picket/data/leases.db")));
    assert_eq!([ttl, renew, renew_within], [8, 2, 4].map(Duration::from_secs));
    let leases: Vec<_> = config.leases.iter().map(|it| (&*it.name, it.shards, it.pin)).collect();
    assert_eq!(leases, [("orders", 32, Pin::Context), ("leader", 1, Pin::Process)]);
    let state_dir = read(ORDERS, &[("MEMBER", "..")]).unwrap().state_dir;
    assert_eq!(state_dir, Path::new("/etc/picket/.picket/%2E%2E"));
}

#[test]
fn a_pod_keeps_its_leases_in_kubernetes() {
    let pod = Environment { in_pod: true, ..Environment::default() };
    let (config, _) =
        parse_with_model("service: a\nstore:", Path::new("picket.yaml"), &pod).unwrap();
    assert!(matches!(config.store.url, StoreUrl::Kubernetes { namespace: None }));
    assert_eq!(config.state_dir, Path::new("/var/run/picket"));
}

#[test]
fn routed_operations_get_the_key_of_every_admitted_schema() {
    let config = read(ORDERS, &[]).unwrap();
    let [place, peek] = &config.operations[..] else { panic!("{:?}", config.operations) };
    let fields = ["body.id", "body.order.id"].map(|it| it.parse().unwrap());
    assert_eq!(place.owner.as_ref().unwrap().key, Some(Key { components: vec![fields.into()] }));
    assert_eq!(
        (place.route.to_string(), place.concurrency),
        ("POST /e".into(), Concurrency::PerKey)
    );
    assert_eq!((peek.owner.is_none(), peek.concurrency), (true, Concurrency::AtMost(1)));
}

#[test]
fn a_resource_s_route_may_repeat_or_continue_its_url() {
    for route in ["/o/{id}", "/v1/o/{id}"] {
        let config = read(ORDERS, &[("RESOURCES__ORDER_BOOK__ROUTE", route)]).unwrap();
        let [resource] = &config.resources[..] else { panic!("{:?}", config.resources) };
        assert_eq!(resource.route.as_ref().unwrap().to_string(), "/v1/o/{id}");
        assert!(
            matches!(&resource.url, ResourceUrl::Http { origin, .. } if origin.to_string() == "books:80")
        );
    }
}

#[test]
fn a_variable_changes_one_value_and_keeps_its_neighbours() {
    let config = read(ORDERS, &[("STORE__TTL", "20s"), ("LISTEN__API", "[::1]:0")]).unwrap();
    assert!(matches!(config.store.url, StoreUrl::Sqlite(it) if it.ends_with("data/leases.db")));
    assert_eq!(config.store.renew, Duration::from_secs(5));
    assert_eq!(config.listen.api().to_string(), "[::1]:0");

    let variables = [("STORE__TLS", "{}"), ("STORE", "etcd://a,[::1]:1")];
    let config = read("{ service: a, store: { ttl: 1s } }", &variables).unwrap();
    let origins = ["https://a:2379", "https://[::1]:1"].map(|it| it.parse::<Origin>().unwrap());
    assert!(matches!(config.store.url, StoreUrl::Etcd(it) if it == origins));
    assert_eq!(config.store.ttl, Duration::from_secs(1));
}

#[test]
fn text_that_looks_like_something_else_stays_as_it_is_written() {
    for text in ["007", "1.10", "1e3", "no", "true", "0x1F"] {
        let yaml = format!(
            "{{ service: a, member: {text}, store: {{ url: 'postgres://db', password: {text} }} }}"
        );
        let config = read(&yaml, &[]).unwrap();
        assert_eq!((&*config.member, &*config.store.login.password.unwrap().0), (text, text));
    }
    for text in ["007", "[a, b]", "{}", " x ", "'q'", "null"] {
        let config = read("{ service: a, store: 'postgres://db' }", &[("STORE__PASSWORD", text)]);
        assert_eq!(config.unwrap().store.login.password.unwrap().0, text);
    }
}

#[test]
fn variables_that_only_share_the_prefix_are_not_config() {
    let others = [
        ("PORT", "tcp://10.0.0.1:7410"),
        ("PORT_7410_TCP_ADDR", "10.0.0.1"),
        ("SERVICE_HOST", "10.0.0.1"),
        ("SERVICE_PORT_ADMIN", "7413"),
        ("STORE_PORT", "tcp://10.0.0.2:2379"),
        ("STORE_SERVICE_HOST", "10.0.0.2"),
        ("A__B_PORT_80_TCP_PORT", "80"),
        ("CONFIG", "other.yaml"),
        ("LOG_LEVEL", "debug"),
        ("FENCE", "12"),
        ("SHARD", "a/b/0"),
    ];
    let [with, without] = [&others[..], &[]].map(|it| format!("{:?}", read(ORDERS, it).unwrap()));
    assert_eq!(with, without);
}

#[test]
fn a_misspelt_variable_is_named_with_its_mend() {
    for (name, mend) in [
        ("STORE__TTTL", "`ttl`"),
        ("STROE__TTL", "`store`"),
        ("LISTEN__PORT", "`inbound`"),
        ("STORE_URL", "PICKET_STORE__URL"),
        ("MEMBR", "`member`"),
        ("STORE__TTL", "with a unit"),
    ] {
        let error = read(ORDERS, &[(name, "8")]).unwrap_err().to_string();
        assert!(
            error.contains(&format!("the variable PICKET_{name}\n")) && error.contains(mend),
            "{error}"
        );
    }
}

#[test]
fn the_binary_reads_its_variables_and_exits_2_on_a_wrong_config() {
    let file = [("PICKET_CONFIG", "config/leader.yaml"), ("PICKET_LEASES__LEADER__SHARDS", "0")];
    let check = |variables| picket(Path::new(env!("CARGO_MANIFEST_DIR")), &["check"], variables);
    assert_eq!(check(&file[..1]).0, 0);
    for (variables, cause) in [(&file[..], file[1].0), (&[], "cannot read picket.yaml")] {
        let (code, stdout, stderr) = check(variables);
        assert_eq!((code, &*stdout), (2, ""));
        assert!(stderr.contains(cause) && !stderr.contains('\x1b'), "{stderr}");
    }
}

#[test]
fn tenants_map_identities_to_leases() {
    let tenants = "tenants:\n  header: { name: X-Who, from: [10.0.0.0/8, '::1'] }\n  \
                   allow: { acme: { identities: [a, b], leases: leader }, zed: }";
    let tenants = read(&format!("{ORDERS}{tenants}"), &[]).unwrap().tenants.unwrap();
    let Identity::Header { name, from } = tenants.identity else { panic!("{tenants:?}") };
    assert_eq!(format!("{name} {from:?}"), "x-who [10.0.0.0/8, ::1/128]");
    let allow: Vec<_> =
        tenants.allow.iter().map(|it| (it.identities.join(" "), &it.leases[..])).collect();
    assert_eq!(allow, [("a b".into(), &[1][..]), ("zed".into(), &[0, 1])]);
}

#[test]
fn every_key_is_described_by_the_schema_and_named_in_the_manual() {
    let (code, schema, _) = picket(Path::new("/"), &["schema"], &[]);
    assert_eq!(code, 0);
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let manual =
        [include_str!("../../../docs/config.md"), include_str!("../../../docs/requirements.md")]
            .concat();
    let mappings = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let keys: Vec<_> = mappings.filter_map(|it| it["properties"].as_object()).flatten().collect();
    assert!(keys.len() > 100);
    for (key, about) in keys {
        assert!(about["description"].is_string(), "{key} has no description");
        assert!(
            [":", "`", "."].iter().any(|end| manual.contains(&format!("{key}{end}"))),
            "{key} is not in the manual"
        );
    }
}

#[test]
fn every_command_has_an_example_and_a_completion() {
    let run = |arguments: &[&str]| picket(Path::new("/"), arguments, &[]).1;
    let (help, completions) = (run(&["--help"]), run(&["completions", "bash"]));
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(names.contains(&"check"));
    for name in names {
        assert!(run(&[name, "--help"]).contains("Example"), "{name} has no example");
        assert!(completions.contains(&format!("picket,{name})")), "{name} is not completed");
    }
}
