use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use crate::testing::{
    machines::{sapphire_rapids, without_pmu},
    rig::{Rig, config, prepare},
};

const SWITCHES: &str = "per: cgroup\nevents: [cs]\ncgroups: {include: '*', exclude: 'not*'}";

#[test]
fn an_idle_cgroup_has_counters_and_no_ratios() {
    let yaml = "per: cgroup\nevents: ['{cycles,instructions}']\nmetrics: [ipc, frequency, scheduler, topdown_l1]\ncgroups: {include: '*'}";
    let mut rig = Rig::start(sapphire_rapids(), yaml);
    ["busy", "idle"].iter().for_each(|name| rig.make_cgroup(name));
    rig.until_watching(2);
    let scrape = rig.after(10);
    (scrape.is(r#"pmu_cgroup_instructions_total{cgroup="/busy"}"#, 24e9))
        .is(r#"pmu_cgroup_topdown_backend_bound_ratio{cgroup="/busy"}"#, 0.3)
        .is(r#"pmu_cgroup_frequency_hertz{cgroup="/busy"}"#, 2e9)
        .is(r#"pmu_cgroup_cpus_busy{cgroup="/busy"}"#, 0.8)
        .lacks("unavailable");
    let idle = scrape
        .series
        .iter()
        .filter_map(|(name, &value)| Some((name.strip_suffix(r#"{cgroup="/idle"}"#)?, value)));
    let expected = [
        ("pmu_cgroup_coverage_ratio", 1.0),
        ("pmu_cgroup_cpus_busy", 0.0),
        ("pmu_cgroup_cycles_total", 0.0),
        ("pmu_cgroup_instructions_total", 0.0),
    ];
    assert_eq!(idle.collect::<Vec<_>>(), expected);
}

#[test]
fn a_removed_cgroup_is_released_and_a_recreated_one_counted_again() {
    let mut rig = Rig::start(without_pmu("0"), SWITCHES);
    ["a", "b", "not-this"].iter().for_each(|name| rig.make_cgroup(name));
    rig.until_watching(2);
    rig.wait(1);
    rig.remove_cgroup("a");
    rig.until_watching(1);
    rig.after(1).lacks("/a").is(r#"pmu_cgroup_cs_total{cgroup="/b"}"#, 600.0);
    assert!(rig.kernel().events.values().all(|event| event.cgroup.as_deref() != Some("a")));

    let opens = rig.kernel().opens.len();
    rig.remove_cgroup("b");
    rig.make_cgroup("b");
    rig.until(|rig| rig.kernel().opens.len() > opens);
    let before = rig.after(0).series[r#"pmu_cgroup_cs_total{cgroup="/b"}"#];
    rig.after(1).is(r#"pmu_cgroup_cs_total{cgroup="/b"}"#, before + 300.0);
}

#[test]
fn a_thousand_cgroups_leave_nothing_behind() {
    let mut rig = Rig::start(without_pmu("0"), SWITCHES);
    let before = rig.kernel().events.len();
    (0..1000).for_each(|n| rig.make_cgroup(&n.to_string()));
    rig.until_watching(1000);
    (0..1000).for_each(|n| rig.remove_cgroup(&n.to_string()));
    rig.until_watching(0);
    assert_eq!(rig.kernel().events.len(), before);
}

#[test]
fn any_name_gives_a_valid_series_of_its_own() {
    let mut rig = Rig::start(without_pmu("0"), SWITCHES);
    for name in [&b"a\"b"[..], b"a\\b", b"a\nb", b"a\xff", b"a\xfe"] {
        fs::create_dir(rig.tree.path("cgroup").join(OsStr::from_bytes(name))).unwrap();
    }
    rig.until_watching(5);
    let scrape = rig.after(1);
    for label in [r#"a\"b"#, r"a\\b", r"a\nb", "a\u{fffd}FF", "a\u{fffd}FE"] {
        scrape.is(&format!(r#"pmu_cgroup_cs_total{{cgroup="/{label}"}}"#), 300.0);
    }
}

#[test]
fn user_and_system_time_come_from_the_cgroup() {
    let tree = without_pmu("0");
    tree.write("cgroup/a/cpu.stat", "user_usec 5000000\nsystem_usec 0\n");
    let mut rig = Rig::start(
        tree,
        "per: cgroup\nmetrics: [{name: m, expr: user_time / system_time}]\ncgroups: {include: a}",
    );
    rig.tree.write("cgroup/a/cpu.stat", "user_usec 8000000\nsystem_usec 2000000\n");
    rig.after(1).is(r#"pmu_cgroup_m{cgroup="/a"}"#, 1.5);
}

#[test]
fn without_a_hierarchy_only_the_cgroup_scope_goes() {
    let tree = without_pmu("0");
    tree.write("proc/self/mounts", "");
    Rig::start(tree, "per: [node, cgroup]\nevents: [cs]")
        .after(1)
        .is("pmu_node_cs_total", 3000.0)
        .unavailable("cs", "cgroup", "no_cgroups");
}

#[test]
fn a_duty_cycle_scales_counters_and_shows_in_coverage() {
    let tree = without_pmu("0");
    tree.write("cgroup/a/x", "");
    let yaml = "per: cgroup\nwindow: 1s\nevents: [cs]\nmetrics: [cpus_busy]\ncgroups: {include: a, duty_cycle: {count: 2s, every: 6s}}";
    let mut rig = Rig::start(tree, yaml);
    for (counted, is_open) in [
        (1.0, true),
        (2.0, false),
        (2.0, false),
        (2.0, false),
        (2.0, false),
        (2.0, true),
        (3.0, true),
        (4.0, false),
        (4.0, false),
    ] {
        (rig.after(1).is(r#"pmu_cgroup_cs_total{cgroup="/a"}"#, counted * 300.0 * 3.0))
            .is(r#"pmu_cgroup_cpus_busy{cgroup="/a"}"#, 0.1)
            .is(r#"pmu_cgroup_coverage_ratio{cgroup="/a"}"#, 1.0 / 3.0);
        rig.pipeline.collector.checkpoint();
        assert_eq!(rig.kernel().events.values().any(|event| event.cgroup.is_some()), is_open);
    }
}

#[test]
fn check_shows_what_nesting_costs_the_native_engine() {
    let tree = sapphire_rapids();
    tree.write("cgroup/a/b/x", "");
    for (include, coverage) in [("a", 1.0), ("'**'", 0.5)] {
        let yaml = format!("per: cgroup\nevents: [r1, r2, r3, r4]\ncgroups: {{include: {include}}}");
        let forecast = prepare(&tree, &yaml).unwrap().forecast(&config(&yaml));
        assert_eq!(
            forecast.groups.iter().find(|group| group.pmu == "cpu").unwrap().cgroup_coverage,
            Some(coverage)
        );
    }
}
