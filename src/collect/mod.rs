//! Layout -> readings: keeps counters open, reads them, and accumulates scaled totals.

pub mod cgroups;
pub mod host;
pub mod probe;
pub mod row;
mod scale;
mod site;
mod starvation;
pub mod subject;
mod unit;

use std::time::Duration;

use self::{
    cgroups::Cgroups,
    host::Host,
    site::{Site, Succession},
};
use crate::{
    cgroup::{hierarchy::Hierarchy, watch::Change},
    kernel::descriptors::Descriptors,
    machine::{Machine, cpuset::CpuSet, files::Roots, topology},
    plan::layout::Layout,
};

/// Everything that decides which counters are open.
pub struct Setup {
    pub descriptors: Descriptors,
    pub roots: Roots,
    pub machine: Machine,
    pub layout: Layout,
    pub cpus: Option<CpuSet>,
    pub window: Duration,
    /// Or why there is none.
    pub hierarchy: Result<Hierarchy, String>,
    pub max_cgroups: usize,
    /// Whether anything uses the times that come from /proc/stat, and from each cgroup's files.
    pub reads_clocks: bool,
    pub reads_cgroup_clocks: bool,
}

impl Setup {
    pub fn allows(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu))
    }
}

/// Times are arguments, measured from any fixed moment.
pub struct Collector {
    pub setup: Setup,
    pub host: Host,
    pub cgroups: Cgroups,
    pub read_at: Duration,
    pub read_errors: u64,
}

impl Collector {
    pub fn new(setup: Setup, now: Duration) -> Self {
        let mut collector =
            Self { setup, host: Host::default(), cgroups: Cgroups::default(), read_at: now, read_errors: 0 };
        collector.sync(now);
        collector.read(now);
        collector
    }

    /// Opens whatever should be open and is not.
    pub fn sync(&mut self, now: Duration) {
        self.host.sync(&self.setup, now);
        self.cgroups.sync(&self.setup, now);
    }

    /// Changes to another setup, keeping the totals and descriptors of what goes on.
    pub fn adopt(&mut self, setup: Setup, now: Duration) {
        self.read(now);
        let old = std::mem::replace(&mut self.setup, setup);
        let succession = Succession { old: &old.layout, new: &self.setup.layout };
        let hosts = self.host.cpus.values_mut().map(|(_, site)| site);
        hosts.chain(self.cgroups.sites()).for_each(|site| site.carry_over(&succession, now));
        self.sync(now);
        self.read(now);
    }

    pub fn apply(&mut self, changes: Vec<Change>, now: Duration) {
        self.cgroups.apply(changes, &self.setup, now);
    }

    pub fn read(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.read_at, now));
        let online =
            topology::online(&self.setup.roots.sys).unwrap_or_else(|| self.setup.machine.topology.online());
        let troubles = self.host.read(&self.setup, &online, now, elapsed);
        self.read_errors += troubles.read_errors + self.cgroups.read(&self.setup, now, elapsed);
        if !troubles.dissolved.is_empty() {
            let cpus: CpuSet = troubles.dissolved.iter().copied().collect();
            tracing::info!("CPU {cpus} has been offline, which ends its counters; reopening them");
            self.host.close_on(&self.setup, &troubles.dissolved);
            self.cgroups.sites().for_each(|site| site.units.retain(|unit| !cpus.contains(unit.cpu)));
            self.sync(now);
            self.host.read(&self.setup, &online, now, Duration::ZERO);
        }
        let window = self.setup.window;
        self.sites().for_each(|site| site.row.slide(now, window));
    }

    /// Marks the last reading as a place where a window may start.
    pub fn checkpoint(&mut self) {
        let now = self.read_at;
        self.sites().for_each(|site| site.row.checkpoint(now));
    }

    fn sites(&mut self) -> impl Iterator<Item = &mut Site> {
        self.host.cpus.values_mut().map(|(_, site)| site).chain(self.cgroups.sites())
    }
}
