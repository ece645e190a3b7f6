use std::{fs, os::unix::fs::symlink};

use crate::testing::{machines::without_pmu, rig::Rig};

const POD: &str = r#"pmu_pod_cs_total{namespace="shop",pod="web-1"}"#;
const APP: &str = r#"pmu_container_cs_total{namespace="shop",pod="web-1",container="my-app"}"#;

fn start(per: &str, more: &str) -> Rig {
    let tree = without_pmu("0");
    fs::create_dir(tree.path("logs")).unwrap();
    let yaml = format!(
        "per: [{per}]\nevents: [cs]\nmetrics: [cpus_busy]\nkubernetes: {{container_logs: {:?}, {more}}}",
        tree.path("logs")
    );
    Rig::start(tree, &yaml)
}

fn pod(uid: char) -> String {
    format!("any/prefix/kubepods/burstable/pod{}", uid.to_string().repeat(32))
}

fn container(uid: char, id: char) -> String {
    format!("{}/{}", pod(uid), id.to_string().repeat(64))
}

fn link(rig: &Rig, namespace: &str, uid: char, id: char) {
    let target = format!("/var/log/pods/{namespace}_web-1_{}/my-app/0.log", uid.to_string().repeat(32));
    symlink(
        target,
        rig.tree.path(&format!("logs/web-1_{namespace}_my-app-{}.log", id.to_string().repeat(64))),
    )
    .unwrap();
}

fn until_named(rig: &mut Rig, series: usize) {
    rig.until(|rig| {
        rig.pipeline.collector.cgroups.counted.values().map(|cgroup| cgroup.series.len()).sum::<usize>()
            == series
    });
}

#[test]
fn a_late_name_loses_no_counts_and_the_pause_container_has_no_series() {
    let mut rig = start("pod, container", "");
    [container('a', '1'), container('a', '2')].iter().for_each(|path| rig.make_cgroup(path));
    rig.until_watching(3);
    rig.after(2).lacks("pmu_pod").lacks("pmu_container").is("pmu_exporter_unnamed_pods", 1.0);
    link(&rig, "shop", 'a', '1');
    until_named(&mut rig, 2);
    let scrape = rig.after(1);
    scrape.is(POD, 900.0).is(APP, 900.0).is("pmu_exporter_unnamed_pods", 0.0);
    assert_eq!(scrape.series.keys().filter(|name| name.starts_with("pmu_container_cs")).count(), 1);
}

#[test]
fn a_restart_gives_one_series_that_never_falls() {
    let mut rig = start("container", "");
    ['1', '2', '3'].into_iter().for_each(|id| link(&rig, "shop", 'a', id));
    rig.make_cgroup(&container('a', '1'));
    until_named(&mut rig, 1);
    rig.after(1).is(APP, 300.0);
    // For a while both exist, and then neither.
    rig.make_cgroup(&container('a', '2'));
    until_named(&mut rig, 2);
    rig.after(1).is(APP, 900.0);
    rig.remove_cgroup(&container('a', '1'));
    until_named(&mut rig, 1);
    rig.after(0).is(APP, 900.0);
    rig.wait(1);
    rig.remove_cgroup(&container('a', '2'));
    until_named(&mut rig, 0);
    rig.after(300).lacks("pmu_container");
    rig.pipeline.collector.checkpoint();
    rig.make_cgroup(&container('a', '3'));
    until_named(&mut rig, 1);
    rig.after(1).is(APP, 1500.0).is(&APP.replace("cs_total", "cpus_busy"), 0.1);
}

#[test]
fn a_deleted_pod_is_forgotten() {
    let mut rig = start("pod", "");
    link(&rig, "shop", 'a', '1');
    for _twice in 0..2 {
        rig.make_cgroup(&pod('a'));
        until_named(&mut rig, 1);
        rig.after(1).is(POD, 300.0);
        rig.remove_cgroup(&pod('a'));
        rig.until_watching(0);
        rig.after(1000).lacks("pmu_pod");
        rig.pipeline.collector.checkpoint();
    }
}

#[test]
fn a_pod_is_named_by_its_container_where_links_have_no_target() {
    let mut rig = start("pod", "");
    rig.make_cgroup(&container('a', '1'));
    rig.tree.write(&format!("logs/web-1_shop_my-app-{}.log", "1".repeat(64)), "");
    until_named(&mut rig, 1);
    rig.after(1).is(POD, 300.0).is("pmu_exporter_cgroups_watched", 1.0);
}

#[test]
fn filtered_namespaces_are_not_counted_at_all() {
    let mut rig = start("pod, container", "namespaces: {include: ['s*'], exclude: system}");
    for (namespace, uid, id) in [("shop", 'a', '1'), ("system", 'b', '2'), ("other", 'c', '3')] {
        rig.make_cgroup(&container(uid, id));
        rig.until(|rig| {
            rig.pipeline.collector.cgroups.counted.contains_key(std::path::Path::new(&container(uid, id)))
        });
        link(&rig, namespace, uid, id);
    }
    rig.until_watching(2);
    rig.after(1).is(POD, 300.0).lacks("system").lacks("other");
}
