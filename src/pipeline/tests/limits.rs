use rustix::io::Errno;

use crate::{
    kernel::descriptors::budget_within,
    testing::{
        machines::zen4,
        rig::{Rig, config},
    },
};

#[test]
fn whole_cgroups_are_dropped_when_descriptors_run_short_and_let_in_later() {
    let mut rig = Rig::start_with(
        zen4("0-1"),
        "per: [node, cgroup]\nevents: [cs, faults]\ncgroups: {include: '*'}",
        17,
        |_| {},
    );
    ["a", "b", "c"].iter().for_each(|name| rig.make_cgroup(name));
    rig.until(|rig| rig.pipeline.collector.cgroups.dropped.len() == 1);
    (rig.after(1))
        .is("pmu_exporter_cgroups_watched", 2.0)
        .is("pmu_exporter_cgroups_dropped", 1.0)
        .is("pmu_exporter_descriptors", 14.0)
        .lacks("/c");
    rig.remove_cgroup("a");
    rig.until(|rig| rig.pipeline.collector.cgroups.dropped.is_empty());
    rig.after(1).is(r#"pmu_cgroup_cs_total{cgroup="/c"}"#, 600.0);
}

#[test]
fn http_keeps_a_reserve_of_descriptors() {
    assert_eq!([16, 64, 1024, 1 << 20].map(budget_within), [0, 40, 768, (1 << 20) - 640]);
}

#[test]
fn a_group_that_opens_on_only_some_cpus_is_not_served_as_the_node() {
    let mut rig = Rig::start_with(zen4("0-3"), "events: [cs, faults, cycles]", 10, |_| {});
    rig.after(1).is("pmu_node_cs_total", 12_000.0).lacks("cycles_total").unavailable(
        "cycles",
        "node",
        "descriptor_limit",
    );
}

#[test]
fn the_status_is_served_when_nothing_opens() {
    for (errno, reason) in [
        (Errno::ACCESS, "no_permission"),
        (Errno::PERM, "blocked"),
        (Errno::NOENT, "not_supported"),
        (Errno::INVAL, "rejected"),
        (Errno::MFILE, "descriptor_limit"),
    ] {
        let mut rig = Rig::start_with(zen4("0"), "events: [cs]\nmetrics: [topdown_l1]", 100, |kernel| {
            kernel.refusal = Box::new(move |_| Some(errno));
        });
        (rig.after(1))
            .unavailable("cs", "node", reason)
            .unavailable("topdown_retiring", "node", reason)
            .unavailable("topdown_l1", "node", reason)
            .is("pmu_exporter_descriptors", 0.0)
            .lacks("pmu_node_");
    }
}

#[test]
fn cgroups_give_descriptors_back_to_the_host() {
    let yaml = |more| format!("events: [{{event: cs, per: cgroup}}{more}]\ncgroups: {{include: '*'}}");
    let mut rig = Rig::start_with(zen4("0"), &yaml(""), 10, |_| {});
    (0..20).for_each(|n| rig.make_cgroup(&n.to_string()));
    rig.until_watching(7);
    rig.pipeline.reload(config(&yaml(", r1, r2")), false, rig.now).unwrap();
    rig.after(1).is("pmu_node_r2_total", 1e8).is("pmu_exporter_cgroups_watched", 5.0);
}
