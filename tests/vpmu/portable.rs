use crate::{
    common::{assert_close, exporter::Exporter},
    machine::Machine,
};

const LEVEL_1: [&str; 4] = ["retiring", "frontend_bound", "backend_bound", "bad_speculation"];

#[test]
fn ipc_and_topdown_equal_perfs_for_the_node_and_follow_each_cgroups_rates() {
    for (name, prefix, retiring) in
        [("sapphirerapids", "tma_", ["0x8000", "0x400"]), ("amdzen4", "", ["0xc1", "0x0"])]
    {
        let mut machine = Machine::new(name);
        let config = format!(
            "per: [node, cgroup]\nevents: [cycles]\nmetrics: [ipc, topdown_l1]\n{}",
            machine.cgroups(&["web", "idle"])
        );
        let exporter = Exporter::start(machine.command(), &config);
        let scrape = machine.after(64, &exporter);
        let golden = machine.golden_metrics();
        let perf = |metric: &str| {
            golden.iter().find(|line| line["metric"] == metric).unwrap()["value"].as_f64().unwrap()
        };
        assert_close(scrape.get("pmu_node_ipc"), perf("insn_per_cycle"), 1e-5, name);
        for part in LEVEL_1 {
            assert_close(
                scrape.get(&format!("pmu_node_topdown_{part}_ratio")),
                perf(&format!("{prefix}{part}")) / 100.0,
                1e-5,
                part,
            );
        }
        let ipc = machine.rate(&["0xc0"], "web") / machine.rate(&["0x0"], "web");
        assert_close(scrape.get(r#"pmu_cgroup_ipc{cgroup="/web"}"#), ipc, 1e-5, name);
        let slots = machine.rate(&retiring[1..], "web") * if name == "amdzen4" { 6.0 } else { 1.0 };
        let found = scrape.get(r#"pmu_cgroup_topdown_retiring_ratio{cgroup="/web"}"#);
        assert_close(found, machine.rate(&retiring[..1], "web") / slots, 1e-5, name);
        assert!(
            !scrape.has(r#"retiring_ratio{cgroup="/idle"}"#) && !scrape.has("unavailable"),
            "{}",
            scrape.text
        );
    }
}
