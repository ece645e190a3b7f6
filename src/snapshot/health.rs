//! The exporter's series about itself and the machine.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};

use super::family::{Family, Kind};
use crate::{
    collect::{Collector, cgroups::choice::Choice},
    machine::files,
    plan::{Skipped, naming::BaseUnit},
};

/// What only the pipeline knows.
#[derive(Debug, Clone, Default)]
pub struct Health {
    pub microarchitecture: String,
    pub reloads: u64,
    pub failed_reloads: u64,
    pub last_reload_failed: bool,
    /// `None` while nothing is pushed.
    pub pushes: Option<Arc<Pushes>>,
    pub collections: u64,
    pub collection_time: Duration,
}

/// OTLP requests by their result, counted on the thread that sends them.
#[derive(Debug, Default)]
pub struct Pushes {
    pub successes: AtomicU64,
    pub partial_successes: AtomicU64,
    pub retryable_failures: AtomicU64,
    pub refusals: AtomicU64,
    pub rejected_points: AtomicU64,
}

impl Pushes {
    fn families(&self) -> [Family; 2] {
        let results = [
            ("success", &self.successes),
            ("partial", &self.partial_successes),
            ("retryable", &self.retryable_failures),
            ("refused", &self.refusals),
        ];
        let requests = counter("otlp_requests", None, "OTLP requests, by result.");
        let rejected =
            counter("otlp_rejected_points", None, "Points that the collector rejected in a partial success.");
        [
            results.iter().fold(requests, |family, (result, count)| {
                family.with([("result", result.to_string())], count.load(Relaxed) as f64)
            }),
            rejected.with([], self.rejected_points.load(Relaxed) as f64),
        ]
    }
}

pub fn gauge(name: &'static str, unit: Option<BaseUnit>, help: &'static str) -> Family {
    Family::new("exporter", name, unit, Kind::Gauge, help)
}

pub fn counter(name: &'static str, unit: Option<BaseUnit>, help: &'static str) -> Family {
    Family::new("exporter", name, unit, Kind::Counter, help)
}

fn info<const N: usize>(
    subject: &'static str,
    name: &'static str,
    help: &'static str,
    labels: [(&'static str, &str); N],
) -> Family {
    Family::new(subject, name, None, Kind::Info, help)
        .with(labels.map(|(key, value)| (key, value.to_owned())), 1.0)
}

pub fn coverage(by_name: &BTreeMap<&str, f64>) -> Family {
    let help = "Time running over time enabled in the window, for each configured event and metric.";
    let family = gauge("coverage", Some(BaseUnit::Ratio), help);
    by_name.iter().fold(family, |family, (name, ratio)| family.with([("name", name.to_string())], *ratio))
}

pub fn unavailable(missing: &[Skipped]) -> Family {
    let help = "1 for an event or metric that is configured but not served. The log gives the fix.";
    missing.iter().fold(gauge("unavailable", None, help), |family, Skipped { asked, why }| {
        let labels =
            [("name", asked.name.as_str()), ("scope", asked.scope.name()), ("reason", why.reason.label())];
        let labels = labels.into_iter().chain(asked.core_pmu.as_deref().map(|pmu| ("pmu", pmu)));
        family.with(labels.map(|(key, value)| (key, value.to_owned())), 1.0)
    })
}

pub fn families(collector: &Collector, health: &Health) -> Vec<Family> {
    let (setup, cgroups) = (&collector.setup, &collector.cgroups);
    let identity = &setup.machine.identity;
    let cpu_time = clock_gettime(ClockId::ProcessCPUTime);
    let resident_pages = files::text(setup.roots.proc.join("self/statm"))
        .and_then(|text| text.split(' ').nth(1)?.parse::<f64>().ok());
    let machine = [
        ("vendor", identity.vendor.as_str()),
        ("cpu_model", &identity.model),
        ("cpuid", &identity.cpuid),
        ("microarchitecture", &health.microarchitecture),
        ("hypervisor", &identity.hypervisor),
    ];
    let seconds = Some(BaseUnit::Seconds);
    let mut families = vec![
        info("machine", "", "The processor, and what it runs under.", machine),
        info("exporter", "build", "The exporter's version.", [("version", env!("CARGO_PKG_VERSION"))]),
        info("exporter", "engine", "How cgroups are counted.", [("engine", setup.engine.name())]),
        gauge("descriptors", None, "Open counter descriptors.").with([], setup.descriptors.in_use() as f64),
        gauge("descriptor_budget", None, "The most descriptors that counters may take.")
            .with([], setup.descriptors.budget() as f64),
        gauge("cgroups_watched", None, "Cgroups being counted.").with([], cgroups.counted.len() as f64),
        gauge("cgroups_dropped", None, "Cgroups that are wanted but over a limit.")
            .with([], cgroups.dropped.len() as f64),
        gauge("unnamed_pods", None, "Pods that are counted but not served, as no link names them yet.")
            .with([], cgroups.unnamed_pods() as f64),
        gauge(
            "config_last_reload_successful",
            None,
            "0 if the config last read was refused, and an older one runs.",
        )
        .with([], f64::from(!health.last_reload_failed)),
        counter("config_reloads", None, "Reloads of the config, by result.")
            .with([("result", "success".to_owned())], health.reloads as f64)
            .with([("result", "failure".to_owned())], health.failed_reloads as f64),
        counter("read_errors", None, "Reads of a counter group that failed.")
            .with([], collector.read_errors as f64),
        counter("collections", None, "Times that all counters were read.")
            .with([], health.collections as f64),
        counter("collection", seconds, "Time spent reading counters.")
            .with([], health.collection_time.as_secs_f64()),
        counter("cpu", seconds, "The exporter's own CPU time.")
            .with([], cpu_time.tv_sec as f64 + cpu_time.tv_nsec as f64 / 1e9),
    ];
    if setup.engine == Choice::Bpf || setup.layout.cgroup_switches.is_some() {
        let help =
            "Switches between cgroups that the engine acted on. Each costs the workload a little time.";
        families.push(counter("cgroup_switches", None, help).with([], cgroups.switches));
    }
    families.extend(health.pushes.iter().flat_map(|pushes| pushes.families()));
    families.extend(resident_pages.map(|pages| {
        let bytes = pages * rustix::param::page_size() as f64;
        gauge("resident_memory", Some(BaseUnit::Bytes), "The exporter's own resident memory.").with([], bytes)
    }));
    families
}
