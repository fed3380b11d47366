//! The file as editors and generators save it, and as it should never be.

use std::fs;

use super::{picket, read, refusal};

const PLAIN: &str = "service: a
leases:
  one: { pin: context, shards: 2 }
  two: { pin: context, shards: 4 }
";

#[test]
fn other_spellings_read_the_same_as_the_plain_file() {
    let json = r#"{"service":"a","app":null,"store":{"url":null},"leases":{"one":{"pin":"context","shards":2},"two":{"pin":"context","shards":"4"}}}"#;
    for text in [
        format!("\u{feff}{PLAIN}"),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        format!("%YAML 1.2\n---\n{PLAIN}...\n"),
        format!("---\n{PLAIN}---\n# nothing\n"),
        format!("{PLAIN}listen:\nresources:\ntenants: ~\n"),
        "service: !!str a\nleases:\n  one: &base { pin: context, shards: 2 }\n  two: { shards: 4, <<: *base }".into(),
        format!("x-pin: &pin context\n{}", PLAIN.replace("context", "*pin")),
        json.into(),
        format!("\u{feff}{}", json.replace(',', ",\r\n\t")),
    ] {
        let [found, expected] = [&text, PLAIN].map(|it| format!("{:?}", read(it, &[]).unwrap()));
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn an_error_keeps_its_line_whatever_comes_before_it() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = "\u{feff}# 日本語 é\nservice: a\nmember: ü\nthreds: 2\n".replace('\n', ending);
        let error = refusal(&text);
        assert!(error.contains("picket.yaml:4:1") && error.contains("4 | threds: 2\n"), "{error}");
    }
}

#[test]
fn a_character_that_only_looks_right_is_named() {
    for (old, new, note) in [
        ("service: ", "service:\u{a0}", "line 1 has a special space"),
        ("  two", "\u{a0}\u{a0}two", "line 4 has a special space"),
        ("leases", "leases\u{200b}", "line 2 has an invisible character"),
        (": a", ": “a”", "line 1 has a curly quote"),
    ] {
        let error = refusal(&PLAIN.replace(old, new));
        assert!(error.contains(note), "{error}");
    }
}

#[test]
fn no_cut_of_a_file_crashes_the_reader() {
    let text = include_str!("../../../config/accounts.yaml").replace("revision", "révision€");
    let refused = text.char_indices().filter_map(|(at, _)| read(&text[..at], &[]).err());
    assert!(
        refused.inspect(|error| assert!(error.to_string().contains("picket.yaml:"))).count() > 500
    );
}

#[test]
fn an_alias_bomb_is_refused_at_the_limit() {
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let bomb = format!("x-0: &a0 lol\n{}", String::from_iter((1..40).map(level)));
    assert!(refusal(&bomb).contains("over 5000000 values"));
    let long = format!("x-a: &a {}\nx-b: [{}]", "l".repeat(100_000), "*a, ".repeat(2000));
    assert!(refusal(&long).contains("over 5000000 values"));
}

#[test]
fn nesting_works_up_to_the_limit_and_is_refused_past_it() {
    let folder = tempfile::tempdir().unwrap();
    let nested = |depth| {
        let steps = "[{ branch: [], then: ".repeat(depth) + "[]" + &"}]".repeat(depth);
        let yaml = format!("service: a\noperations: {{ op: {{ steps: {steps} }} }}");
        fs::write(folder.path().join("picket.yaml"), yaml).unwrap();
        picket(folder.path(), &["check"], &[])
    };
    assert_eq!(nested(98).0, 0);
    for depth in [99, 50_000] {
        let (code, _, stderr) = nested(depth);
        assert!(
            code == 2 && stderr.contains("more than 200 levels") && stderr.len() < 1000,
            "{stderr}"
        );
    }
    let link = |n: usize| format!("x-{n}: &a{n} [*a{}]\n", n - 1);
    let by_aliases = format!("x-0: &a0 a\n{}", String::from_iter((1..300).map(link)));
    assert!(refusal(&by_aliases).contains("more than 200 levels"));
}

#[test]
fn a_file_that_is_not_utf_8_is_refused_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("picket.yaml"), b"service: a\nmember: caf\xe9\n").unwrap();
    let (code, _, stderr) = picket(folder.path(), &["check"], &[]);
    assert!(code == 2 && stderr.contains("line 2 is not UTF-8"), "{stderr}");
}

#[test]
fn no_error_prints_a_password() {
    for store in [
        "{ url: 'postgres://u:hunter2@db', tll: 1s }",
        "{ url: 'postgres://u:hun/ter2@x@db:port' }",
        "{ url: 'postgres://db?password=hunter2', ttl: x }",
        "{ url: 'mysql://u:hunter2@db' }",
        "{ url: 'u:hunter2@db' }",
        "{ url: 'etcd://u:hunter2@db' }",
        "{ url: 'host=db password=hunter2' }",
        "{ password: hunter2 }",
        "{ \"password\":\"hunter2\", ttl: x }",
        "{ password: [hunter2] }",
        "{ password: x,hunter2 }",
        "{ Pasword: hunter2 }",
        "\n  password hunter2",
        "\n  password: 'hunter2",
        "\n  password: *hunter2",
        "\n  password: !hunter2",
        "\n  password: x: hunter2",
        "\n  password: x\n  password: hunter2",
        "\n  password: >\n      x\n    hunter2",
        "\n  # password: hunter2\n  ttl: 1s # password: hunter2\n  ttl: 2s # password: hunter2",
        "\n  url: postgres://u:hunter2@db\n   ttl: 1s",
    ] {
        let error = refusal(&format!("service: a\nstore: {store}\n"));
        assert!(!error.contains("ter2"), "{error}");
    }
    let variables = [("STORE", "postgres://u:hunter2@db:x"), ("STORE__PASSWORD", "hunter2")];
    assert!(!read("service: a", &variables).unwrap_err().to_string().contains("hunter2"));
    let config = read("{ service: a, store: 'postgres://u:hunter2@db' }", &variables[1..]).unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn a_file_cannot_send_escape_sequences_to_the_terminal() {
    for yaml in
        ["\"\\e[2J\": 1", "{ service: a, leases: { \"\\e[2J\": }, resources: { r: { lease: x } } }"]
    {
        assert!(!refusal(yaml).contains('\x1b'));
    }
}
