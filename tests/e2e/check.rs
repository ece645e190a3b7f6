use std::{fs, path::Path};

use serde_json::Value;

use crate::common::{command, text};

/// Whether the command succeeded on this config, and what it printed.
pub fn run(arguments: &[&str], config: &str) -> (bool, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config).unwrap();
    let output = command(&[]).args(arguments).arg("--config").arg(file.path()).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{}", text(&output));
    (output.status.success(), text(&output))
}

#[test]
fn every_shipped_config_passes() {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let configs: Vec<_> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some("yaml".as_ref()))
        .collect();
    assert!(configs.len() > 2);
    for path in configs {
        let (passed, printed) = run(&["check"], &fs::read_to_string(path).unwrap());
        assert!(passed, "{printed}");
    }
}

#[test]
fn a_broken_config_stops_both_commands_with_a_caret() {
    for subcommand in ["check", "serve"] {
        let (passed, printed) = run(&[subcommand], "metrics:\n  - {name: m, expr: '1 +'}\n");
        assert!(
            !passed
                && printed.starts_with("error: expected a number")
                && printed.contains(":2:25")
                && printed.contains('^'),
            "{printed}"
        );
    }
}

#[test]
fn an_unknown_name_is_a_warning_unless_strict() {
    let config = "events: [duration_time, page-fualts]";
    let (passed, printed) = run(&["check", "--json"], config);
    let plan: Value = serde_json::from_str(&printed).unwrap();
    assert!(
        passed
            && plan["skipped"][0]["reason"] == "unknown_name"
            && printed.contains("did you mean `page-faults`?")
    );
    assert_eq!(plan["families"][0]["name"], "pmu_node_duration_time_seconds_total");
    assert!(!run(&["check", "--strict"], config).0 && !run(&["--strict"], config).0);
}
