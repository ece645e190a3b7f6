//! The cgroups being counted: who is in, who waits for room, and when counting pauses.

pub mod choice;
mod ledger;
mod native;
mod wiring;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use self::{
    choice::Choice,
    ledger::{Ledger, Seat},
    native::Native,
};
use super::{Setup, host::Host, row::Column, site::Site, subject::Labels};
use crate::{
    cgroup::{select::label, walk::Found, watch::Change},
    kernel::bpf::{Hook, Size},
};

pub struct Cgroup {
    inode: u64,
    pub labels: Labels,
    pub site: Site,
    seat: Option<Seat>,
    read_at: Duration,
}

enum Engine {
    Native(Native),
    Bpf(Box<Ledger>),
}

pub struct Cgroups {
    pub counted: BTreeMap<PathBuf, Cgroup>,
    /// Wanted, but over `cgroups.max` or the descriptor budget. They are let in as room comes free.
    pub dropped: BTreeMap<PathBuf, u64>,
    /// Switches that the engine had to act on.
    pub switches: f64,
    engine: Engine,
    paused: bool,
    /// The host's count of cgroup switches at the last reading.
    host_switches: f64,
    has_warned: bool,
}

impl Cgroup {
    fn book_clocks(&mut self, path: &Path, setup: &Setup, now: Duration) {
        let hierarchy = setup.hierarchy.as_ref().ok().filter(|_| setup.reads_cgroup_clocks);
        let times = hierarchy.and_then(|hierarchy| hierarchy.cpu_times(path));
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.read_at, now));
        self.site.book_clocks([times.map(|t| t[0]), times.map(|t| t[1]), None], elapsed.as_nanos() as f64);
    }

    /// Starts the clocks afresh, after a time that must not count.
    fn restart_clocks(&mut self, path: &Path, setup: &Setup, now: Duration) {
        self.site.reset_clocks();
        self.read_at = now;
        self.book_clocks(path, setup, now);
    }
}

impl Engine {
    /// Starts counting a cgroup, or brings it up to date. False if there is no room.
    fn count(&mut self, cgroup: &mut Cgroup, path: &Path, setup: &Setup, paused: bool) -> bool {
        cgroup.site.row.weight =
            setup.duty_cycle.map_or(1.0, |cycle| cycle.every.div_duration_f64(cycle.count));
        match self {
            Self::Native(native) if !paused => native.open(&mut cgroup.site, path, setup),
            // Even disabled, cgroup events make the kernel work at every switch.
            Self::Native(_) => {
                cgroup.site.units.clear();
                true
            }
            Self::Bpf(ledger) => {
                cgroup.site.units.clear();
                cgroup.seat = cgroup.seat.or_else(|| ledger.seat(cgroup.inode));
                cgroup.seat.is_some()
            }
        }
    }

    /// Returns how many reads failed.
    fn book(&mut self, cgroup: &mut Cgroup, setup: &Setup) -> u64 {
        match (self, cgroup.seat) {
            (Self::Native(native), _) => return native.read(&mut cgroup.site, setup),
            (Self::Bpf(ledger), Some(seat)) => ledger.book(seat, &mut cgroup.site.row),
            (Self::Bpf(_), None) => {}
        }
        0
    }

    fn release(&mut self, cgroup: &mut Cgroup) {
        cgroup.site.units.clear();
        if let (Self::Bpf(ledger), Some(seat)) = (self, cgroup.seat.take()) {
            ledger.vacate(cgroup.inode, seat);
        }
    }

    fn settle(&mut self) {
        if let Self::Bpf(ledger) = self {
            ledger.settle();
        }
    }
}

impl Cgroups {
    pub fn new() -> Self {
        let (counted, dropped) = Default::default();
        let engine = Engine::Native(Native::default());
        Self { counted, dropped, switches: 0.0, engine, paused: false, host_switches: 0.0, has_warned: false }
    }

    pub fn bpf_size(&self) -> Option<Size> {
        if let Engine::Bpf(ledger) = &self.engine { Some(ledger.hook.size) } else { None }
    }

    /// Changes to the engine that `setup` chose. `hook` is there if that had to be loaded.
    pub fn change_engine(&mut self, setup: &Setup, hook: Option<Hook>) {
        self.engine = match (hook, &self.engine) {
            (Some(hook), _) => Engine::Bpf(Box::new(Ledger::new(hook))),
            (None, Engine::Bpf(_)) if setup.engine != Choice::Bpf => Engine::Native(Native::default()),
            (None, _) => return,
        };
        self.counted.values_mut().for_each(|cgroup| cgroup.seat = None);
    }

    /// Brings every cgroup in line with `setup`, with the duty cycle and with the host's counters.
    pub fn sync(&mut self, setup: &Setup, host: &Host, now: Duration) {
        let was_paused =
            std::mem::replace(&mut self.paused, setup.duty_cycle.is_some_and(|cycle| !cycle.counts_at(now)));
        match &mut self.engine {
            Engine::Native(native) => native.follow(setup),
            Engine::Bpf(ledger) => ledger.follow(setup, host),
        }
        let mut room = setup.max_cgroups;
        self.counted.retain(|path, cgroup| {
            if was_paused && !self.paused {
                cgroup.restart_clocks(path, setup, now);
            }
            let stays = room > 0 && self.engine.count(cgroup, path, setup, self.paused);
            room -= usize::from(stays);
            if !stays {
                self.engine.release(cgroup);
                self.dropped.insert(path.clone(), cgroup.inode);
            }
            stays
        });
        self.link_seats();
        self.engine.settle();
        self.admit(setup, now);
        if let Engine::Bpf(ledger) = &mut self.engine {
            ledger.set_running(!self.paused);
        }
        self.host_switches = host_switches(setup, host);
    }

    pub fn is_in_step_with_duty_cycle(&self, setup: &Setup, now: Duration) -> bool {
        setup.duty_cycle.is_none_or(|cycle| cycle.counts_at(now) != self.paused)
    }

    /// What to apply so that exactly `found` is wanted.
    pub fn changes_toward(&self, found: &Found) -> Vec<Change> {
        let gone = self.counted.keys().chain(self.dropped.keys()).filter(|path| !found.contains_key(*path));
        let new = found
            .iter()
            .filter(|&(path, inode)| self.counted.get(path).is_none_or(|cgroup| cgroup.inode != *inode));
        gone.cloned()
            .map(Change::Gone)
            .chain(new.map(|(path, inode)| Change::Appeared(path.clone(), *inode)))
            .collect()
    }

    pub fn apply(&mut self, changes: Vec<Change>, setup: &Setup, now: Duration) {
        let mut replaced = BTreeMap::new();
        if changes
            .iter()
            .any(|change| matches!(change, Change::Appeared(path, _) if self.counted.contains_key(path)))
        {
            self.engine.settle();
        }
        for change in changes {
            let (Change::Gone(path) | Change::Appeared(path, _)) = &change;
            self.dropped.remove(path);
            if let Some(mut old) = self.counted.remove(path) {
                if matches!(change, Change::Appeared(..)) {
                    self.engine.book(&mut old, setup);
                }
                self.engine.release(&mut old);
                replaced.insert(path.clone(), old);
            }
            if let Change::Appeared(path, inode) = change {
                self.dropped.insert(path, inode);
            }
        }
        // What the old members were charged goes up the tree as it was.
        self.engine.settle();
        // A cgroup that replaces another at once carries its series on.
        for (path, mut cgroup) in replaced {
            let Some(&inode) = self.dropped.get(&path) else { continue };
            cgroup.inode = inode;
            self.let_in(path, cgroup, setup, now);
        }
        self.admit(setup, now);
    }

    /// Whether a dropped cgroup could be let in.
    pub fn has_room(&self, setup: &Setup) -> bool {
        let has_descriptors = match &self.engine {
            Engine::Native(native) if self.paused => {
                native.cost() * (self.counted.len() + 1) <= setup.descriptors.available()
            }
            Engine::Native(native) => native.cost() <= setup.descriptors.available(),
            Engine::Bpf(_) => true,
        };
        !self.dropped.is_empty() && self.counted.len() < setup.max_cgroups && has_descriptors
    }

    fn let_in(&mut self, path: PathBuf, mut cgroup: Cgroup, setup: &Setup, now: Duration) -> bool {
        let counts = self.engine.count(&mut cgroup, &path, setup, self.paused);
        if counts {
            cgroup.restart_clocks(&path, setup, now);
            self.dropped.remove(&path);
            self.counted.insert(path, cgroup);
        }
        counts
    }

    /// Starts counting waiting cgroups, each whole or not at all.
    fn admit(&mut self, setup: &Setup, now: Duration) {
        while let Some((path, &inode)) = self.dropped.first_key_value().filter(|_| self.has_room(setup)) {
            let labels = [("cgroup", label(path))].into();
            let cgroup =
                Cgroup { inode, labels, site: Site::new(&setup.layout, now), seat: None, read_at: now };
            if !self.let_in(path.clone(), cgroup, setup, now) {
                break;
            }
        }
        self.link_seats();
        if let Engine::Bpf(ledger) = &mut self.engine {
            ledger.flush();
        }
        if !self.dropped.is_empty() && !std::mem::replace(&mut self.has_warned, true) {
            let fix = match &self.engine {
                Engine::Native(native) if self.counted.len() < setup.max_cgroups => {
                    format!(
                        "each needs {} descriptors, so raise the hard limit (ulimit -Hn, LimitNOFILE=)",
                        native.cost()
                    )
                }
                _ => "raise cgroups.max".to_owned(),
            };
            tracing::warn!("{} cgroups are not counted: {fix}, or include fewer", self.dropped.len());
        }
    }

    /// Tells the ledger each seat's nearest counted ancestor. Paths sort with parents first.
    fn link_seats(&mut self) {
        let Engine::Bpf(ledger) = &mut self.engine else { return };
        let mut above: Vec<(&Path, Seat)> = Vec::new();
        for (path, seat) in self.counted.iter().filter_map(|(path, cgroup)| Some((path, cgroup.seat?))) {
            while above.pop_if(|(ancestor, _)| !path.starts_with(ancestor)).is_some() {}
            ledger.set_parent(seat, above.last().map(|&(_, parent)| parent));
            above.push((path, seat));
        }
    }

    /// Returns how many reads failed. The host is read first.
    pub fn read(&mut self, setup: &Setup, host: &Host, now: Duration) -> u64 {
        let on_host = host_switches(setup, host);
        let on_host = on_host - std::mem::replace(&mut self.host_switches, on_host);
        if self.paused {
            return 0;
        }
        let mut errors = 0;
        match &mut self.engine {
            Engine::Native(_) => self.switches += on_host.max(0.0),
            Engine::Bpf(ledger) => {
                ledger.settle();
                ledger.take_states(setup, host);
                self.switches += ledger.hook.take_switches() as f64;
                errors += std::mem::take(&mut ledger.errors);
            }
        }
        for (path, cgroup) in &mut self.counted {
            cgroup.site.row.begin_reading();
            cgroup.book_clocks(path, setup, now);
            errors += self.engine.book(cgroup, setup);
        }
        errors
    }

    pub fn sites(&mut self) -> impl Iterator<Item = &mut Site> {
        self.counted.values_mut().map(|cgroup| &mut cgroup.site)
    }
}

/// The native engine has no count of its own, so the host counts `cgroup-switches` for it.
fn host_switches(setup: &Setup, host: &Host) -> f64 {
    let total = |slot| host.cpus.values().map(|(_, site)| site.row.total(Column::slot(slot)).value).sum();
    setup.layout.cgroup_switches.map_or(0.0, total)
}
