use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::common::{binary, exporter::Exporter, have, have_root, have_tool};

/// Runs as `nobody`, with the given capabilities, from a copy of the binary that `nobody` can reach.
pub fn as_nobody(capabilities: &str) -> (Command, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o755)).unwrap();
    // A child process copies it, since a descriptor of ours that is open for writing could leak into a fork.
    assert!(
        Command::new("cp").arg(binary()).arg(directory.path().join("exporter")).status().unwrap().success()
    );
    let mut command = Command::new("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    command.args([format!("--inh-caps=-all{capabilities}"), format!("--ambient-caps=-all{capabilities}")]);
    command.arg(directory.path().join("exporter"));
    (command, directory)
}

pub fn start_as_nobody(capabilities: &str, config: &str) -> Exporter {
    let (command, _directory) = as_nobody(capabilities);
    Exporter::start(command, config)
}

pub fn can_drop_privileges() -> bool {
    let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    have_root()
        && have_tool("setpriv")
        && have(matches!(paranoid.trim(), "1" | "2"), "perf_event_paranoid at 1 or 2")
}

#[test]
fn without_privileges_it_stays_up_and_says_once_what_to_do() {
    if can_drop_privileges() {
        let exporter = start_as_nobody("", "events: [cs, faults]\nmetrics: [cpus_busy]");
        exporter.scrape();
        let scrape = exporter.scrape();
        assert_eq!(
            scrape.get(r#"pmu_exporter_unavailable{name="cs",scope="node",reason="no_permission"}"#),
            1.0
        );
        assert!(scrape.has("pmu_node_cpus_busy") && !scrape.has("pmu_node_cs"));
        assert_eq!(exporter.log().matches("setcap").count(), 1, "{}", exporter.log());
    }
}

#[test]
fn cap_perfmon_is_enough() {
    if can_drop_privileges() {
        assert!(
            start_as_nobody(",+perfmon", "events: [cpu-clock]")
                .scrape()
                .get("pmu_node_cpu_clock_seconds_total")
                > 0.2
        );
    }
}
