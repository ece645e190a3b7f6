use std::{fs, process::Command};

use serde_json::Value;

use crate::{
    common::{assert_close, command, exporter::Exporter, prometheus::Prometheus, text},
    machine::{Machine, kernel_tables, rigs},
};

fn with_tables(machine: &Machine) -> Command {
    let mut command = machine.command();
    command.env("PMU_EXPORTER_TABLES", kernel_tables());
    command
}

/// The JSON rows of `stat` over a minute of the machine's clock.
pub fn stat(machine: &Machine, arguments: &str) -> Vec<Value> {
    fs::write(machine.path("later"), "now_ms=60000").unwrap();
    let mut command = with_tables(machine);
    command
        .args(["stat", "-a", "-j"])
        .args(arguments.split(' '))
        .args(["--", "mv"])
        .args([machine.path("later"), machine.path("control")]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output));
    text(&output).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn arm_topdown_follows_the_formulas_on_the_logged_rates() {
    let mut machine = Machine::new("neoverse-n2");
    let config = format!("per: [node, cgroup]\nmetrics: [TopdownL1]\n{}", machine.cgroups(&["web"]));
    let exporter = Exporter::start(with_tables(&machine), &config);
    let scrape = machine.after(64, &exporter);
    for (scope, labels, cgroup) in [("node", "", ""), ("cgroup", r#"{cgroup="/web"}"#, "web")] {
        let rate = |config| machine.rate(&[config], cgroup);
        let (cycles, mispredicts) = (rate("0x11"), rate("0x10"));
        // Revision 0 of this core counts one stalled front-end slot too many in each cycle.
        let issued = 1.0 - (rate("0x3f") - cycles) / (5.0 * cycles);
        let useful = rate("0x3a") / rate("0x3b");
        for (metric, expected) in [
            ("retiring", useful * issued),
            ("bad_speculation", (1.0 - useful) * issued + 4.0 * mispredicts / cycles),
            ("frontend_bound", (rate("0x3e") - cycles) / (5.0 * cycles) - mispredicts / cycles),
            ("backend_bound", rate("0x3d") / (5.0 * cycles) - 3.0 * mispredicts / cycles),
        ] {
            assert_close(scrape.get(&format!("pmu_{scope}_{metric}_ratio{labels}")), expected, 1e-5, metric);
        }
    }
}

#[test]
fn prometheus_accepts_every_metric_at_once() {
    for (name, at_least) in [("sapphirerapids", 300.0), ("alderlake", 300.0), ("neoverse-n2", 40.0)] {
        let mut machine = Machine::new(name);
        let exporter = Exporter::start(with_tables(&machine), "metrics: [all]");
        machine.after(64, &exporter);
        let prometheus = Prometheus::scraping(&exporter.address);
        assert_eq!(prometheus.value("up"), 1.0);
        assert!(prometheus.value(r#"count({__name__=~"pmu_node_.*", metric=""})"#) > at_least, "{name}");
    }
}

#[test]
fn the_grouping_flags_change_the_groups_and_not_the_values() {
    let run = |flags: &str| {
        let rows = stat(&Machine::new("amdzen4"), &format!("-M PipelineL1{flags}"));
        let values: Vec<f64> =
            rows.iter().filter_map(|row| row["metric-value"].as_str()?.parse().ok()).collect();
        (rows.iter().filter(|row| row["event"] == "ls_not_halted_cyc").count(), values)
    };
    let (copies, expected) = run("");
    assert_eq!((copies, expected.len()), (1, 5));
    for (flags, copies) in [(" --metric-no-merge", 5), (" --metric-no-group", 1)] {
        let (found, values) = run(flags);
        assert_eq!(found, copies, "{flags}");
        values
            .iter()
            .zip(&expected)
            .for_each(|(value, expected)| assert_close(*value, *expected, 1e-6, flags));
    }
}

#[test]
fn imported_tables_are_found_unasked_and_make_a_typo_an_error() {
    let machine = Machine::new("amdzen4");
    let check = |config: &str| {
        fs::write(machine.path("config.yaml"), config).unwrap();
        let mut command = machine.command();
        let output = command
            .env("XDG_DATA_HOME", machine.path("data"))
            .args(["check", "--config"])
            .arg(machine.path("config.yaml"))
            .output()
            .unwrap();
        (output.status.success(), text(&output))
    };
    assert!(check("metrics: [PipelineL1, TopdownL33]").0);
    let mut import = command(&[]);
    import
        .env("XDG_DATA_HOME", machine.path("data"))
        .args(["tables", "import"])
        .arg(rigs().join("tables/linux-7.3.8.tar.xz"));
    assert!(import.status().unwrap().success());

    let (passed, printed) =
        check("metrics: [PipelineL1, TopdownL3]\nevents: [topdown-retiring, nope/x/, 'no:such']");
    assert!(
        passed && printed.contains("pmu_node_smt_contention_ratio") && printed.contains("warning: TopdownL3"),
        "{printed}"
    );
    let (passed, printed) = check("metrics:\n  - PipelineL7");
    assert!(
        !passed && printed.contains("config.yaml:2:5") && printed.contains("did you mean `PipelineL1`?"),
        "{printed}"
    );
}
