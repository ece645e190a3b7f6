//! `doctor`: what this host can count, and the fix for what it cannot.

mod examine;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use self::examine::{Report, examine};
use super::{Failure, args::Global, print_json};
use crate::{config::Config, machine::pmu::PmuKind};

pub fn run(global: &Global, json: bool) -> Result<(), Failure> {
    let report = examine(global.environment(), &Config::load(global.config.as_deref())?)?;
    if json {
        return print_json(&report);
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    for (label, fact) in facts(&report) {
        writeln!(out, "{label:<15} {fact}")?;
    }
    print_verdicts(&mut out, &report)?;
    Ok(out.flush()?)
}

fn list(items: impl Iterator<Item = String>) -> String {
    Some(items.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty()).unwrap_or("none".into())
}

fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let machine = &report.machine;
    let (identity, topology, privileges) = (&machine.identity, &machine.topology, &machine.privileges);
    let mut families = BTreeMap::<_, usize>::new();
    for pmu in &machine.pmus {
        *families
            .entry(if pmu.kind == PmuKind::Core { pmu.name.clone() } else { pmu.family() })
            .or_default() += 1;
    }
    let capabilities =
        [("SYS_ADMIN", privileges.sys_admin), ("PERFMON", privileges.perfmon), ("BPF", privileges.bpf)];
    let on = |flag| if flag { "on" } else { "off" };
    let kernel_tables = report
        .kernel_tables
        .as_ref()
        .map(|tree| format!("{} in {tree}", report.kernel_model.as_deref().unwrap_or("no match")));
    vec![
        ("CPU", format!("{} ({})", identity.model, identity.cpuid)),
        (
            "Topology",
            format!(
                "CPUs {}; cores {}; sockets {}; SMT {}",
                topology.online(),
                topology.cores,
                topology.packages,
                on(topology.smt)
            ),
        ),
        ("Kernel", report.kernel.clone()),
        ("Hypervisor", identity.hypervisor.clone()),
        ("Model", report.microarchitecture.clone()),
        ("Kernel tables", kernel_tables.unwrap_or("none".into())),
        (
            "PMUs",
            list(
                families
                    .into_iter()
                    .map(|(name, count)| if count > 1 { format!("{name} x{count}") } else { name }),
            ),
        ),
        (
            "Counters",
            list(report.usable_counters.iter().map(|(pmu, count)| format!("{count} usable on {pmu}"))),
        ),
        ("NMI watchdog", on(machine.nmi_watchdog).into()),
        ("Paranoid level", privileges.paranoid.map_or("unknown".into(), |level| level.to_string())),
        ("Capabilities", list(capabilities.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.into()))),
        ("Seccomp", on(privileges.seccomp).into()),
        ("Cgroup mount", report.cgroup_root.clone().unwrap_or("none".into())),
        ("BPF", if report.bpf { "works" } else { "does not work" }.into()),
        ("Descriptors", format!("a budget of {}", report.descriptor_budget)),
    ]
}

fn print_verdicts(out: &mut impl Write, report: &Report) -> io::Result<()> {
    writeln!(out, "\nPortable metrics")?;
    for group in report.metrics.chunk_by(|a, b| a.group == b.group) {
        let working = || group.iter().filter(|metric| metric.works);
        let names = if working().count() == group.len() {
            "all".into()
        } else {
            list(working().map(|metric| metric.name.clone()))
        };
        writeln!(out, "  {:<15} {} of {} work: {names}", group[0].group, working().count(), group.len())?;
    }
    writeln!(out, "\n{}", if report.problems.is_empty() { "No problems" } else { "Problems" })?;
    for problem in &report.problems {
        let (cause, fix) = problem
            .detail
            .split_once("; ")
            .map_or((&*problem.detail, None), |(cause, fix)| (cause, Some(fix)));
        writeln!(out, "  {}\n    Cause: {cause}", problem.affects)?;
        if let Some(fix) = fix {
            writeln!(out, "    Fix:   {fix}")?;
        }
    }
    Ok(())
}
