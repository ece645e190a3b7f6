use std::{fs, path::Path};

use super::*;
use crate::testing::Tree;

fn error(yaml: &str) -> String {
    Config::parse(Document::new("c.yaml", yaml)).unwrap_err().to_string()
}

/// What a config means, less where it was written.
fn meaning(config: &Config) -> String {
    let events = config.selection.events.iter().map(|r| format!("{:?} {:?}", r.what, r.scopes));
    let metrics = config.selection.metrics.iter().map(|r| format!("{:?} {:?}", r.what, r.scopes));
    format!(
        "{:?} {:?} {}",
        events.chain(metrics).collect::<Vec<_>>(),
        config.window,
        config.cgroups.include.len()
    )
}

#[test]
fn a_mistake_has_file_line_caret_and_suggestion() {
    assert_eq!(
        error("events: [cs]\nmetrcs: [ipc]\n"),
        "unknown key `metrcs`\n --> c.yaml:2:1\n  |\n2 | metrcs: [ipc]\n  | ^^^^^^\n  |\n  = help: did you mean `metrics`?"
    );
}

#[test]
fn each_mistake_is_placed() {
    for (yaml, place, says) in [
        ("# é\nevents:\n  - cs\n  - \"cycles:z\"", "4:13", "not a modifier"),
        ("events:\n  - {event: cs, per: [node, sockte]}", "2:29", "did you mean `socket`?"),
        ("events:\n  - {event: cs, nmae: x}", "2:17", "did you mean `name`?"),
        ("events:\n  - {cycles,instructions}", "2:5", "in quotes"),
        ("events:\n  - {event: 'a,b', name: x}", "2:26", "yields 2"),
        ("metrics:\n  - name: x\n    expr: 'a + * b'", "3:16", "found `*`"),
        ("metrics:\n  - expr: a", "2:5", "needs a `name`"),
        ("metrics:\n  - {metric: ipc, unit: ms}", "2:19", "formula of your own"),
        ("metrics: [{name: a, expr: b}, {name: b, expr: 1 + a}]", "1:51", "a -> b -> a"),
        ("metrics: [{name: a, expr: 1}, {name: a, expr: 2}]", "1:38", "two formulas"),
        ("metrics: [{name: a, expr: 1}, {name: a, expr: 1, threshold: a}]", "1:38", "two formulas"),
        ("events: [cs]\nwindow: 30", "2:9", "give a unit"),
        ("events: [cs]\nwindow: 0s", "2:9", "between"),
        ("events: [cs]\ncpus: 3-1", "2:7", "rising range"),
        ("events: [cs]\nCgroups:\n  Include: [a, 'b/[']", "3:16", "bad glob"),
        ("events: [cs]\nEvents: [cs]", "1:1", "given twice"),
        ("events:\n\t- cs", "2:1", "tab"),
        ("window: 1s", "1:1", "no events and no metrics"),
        ("", "1:1", "no events and no metrics"),
    ] {
        let error = error(yaml);
        assert!(error.contains(&format!("c.yaml:{place}")) && error.contains(says), "{yaml}\n{error}");
    }
}

#[test]
fn input_past_a_limit_gets_a_short_refusal() {
    let laughs: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let chain: String = (0..300).map(|n| format!("  - {{name: m{n}, expr: m{}}}\n", n + 1)).collect();
    for (yaml, says) in [
        (format!("a0: &a0 x\n{laughs}"), "aliases expand"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(300_000), "*a,".repeat(100)), "aliases expand"),
        ("[".repeat(1_000_000), "deeper than 200"),
        (format!("events: {}", r#"["\"]",']',"#.repeat(50_000)), "deeper than 200"),
        ("[ # ]\n".repeat(100_000), "deeper than 200"),
        ("- ".repeat(5000), "nests too deeply"),
        (format!("metrics: [{{name: x, expr: '{}'}}]", "(".repeat(100_000)), "deeper than 200"),
        (format!("metrics:\n{chain}"), "deeper than 200"),
        (format!("events: {}cs", "cs,".repeat(10_000)), "limited to 10000"),
    ] {
        let error = error(&yaml);
        assert!(error.contains(says) && error.len() < 1000, "{error}");
    }
    let tree = Tree::new();
    tree.write("big.yaml", &"#".repeat((1 << 20) + 1));
    assert!(Config::load(Some(&tree.path("big.yaml"))).unwrap_err().to_string().contains("1 MiB"));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "per: [node]\nevents:\n  - cs\nmetrics:\n  - ipc\nwindow: 1m\n";
    let utf16 = [0xff, 0xfe].into_iter().chain(clean.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    let tree = Tree::new();
    for bytes in [
        clean.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        [b"# caf\xe9\n", clean.as_bytes()].concat(),
        clean.replace(' ', "\u{a0}").into_bytes(),
        utf16,
        b"---\nPer: Node\nEVENTS: cs\nmetrics: [{Metric: ipc, name: }]\nwindow: 60 S\ncgroups:\n  include:\ncpus:\n".to_vec(),
    ] {
        fs::write(tree.path("c.yaml"), bytes).unwrap();
        let saved = Config::load(Some(&tree.path("c.yaml"))).unwrap();
        assert_eq!(meaning(&saved), meaning(&crate::testing::rig::config(clean)));
    }
}

#[test]
fn the_default_watches_services_and_containers_but_not_their_monitors() {
    let include = Config::load(None).unwrap().cgroups.include;
    let watched = |path: &str| include.iter().any(|glob| glob.matches(Path::new(path)));
    assert!(
        [
            "system.slice/ssh.service",
            "system.slice/docker-ab12.scope",
            "docker/ab12",
            "machine.slice/libpod-c0ffee.scope"
        ]
        .into_iter()
        .all(watched)
    );
    assert!(
        !["system.slice", "machine.slice/libpod-conmon-c0ffee.scope", "system.slice/a.service/child"]
            .into_iter()
            .any(watched)
    );
}

#[test]
fn the_schema_is_generated_from_the_types() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("config/schema.json");
    let generated = serde_json::to_string_pretty(&schemars::schema_for!(File)).unwrap() + "\n";
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generated, "run the tests with UPDATE=1");
}
