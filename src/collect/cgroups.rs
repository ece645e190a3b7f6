//! The cgroups being counted, each with its own counters on every CPU: the native engine.

use std::{
    collections::BTreeMap,
    fs::File,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::io::Errno;

use super::{
    Setup,
    site::{self, Site, Wanted},
    subject::Labels,
    unit::Outcome,
};
use crate::{
    cgroup::{select::label, walk::Found, watch::Change},
    kernel::perf::Target,
    plan::layout::Audience,
};

pub struct Cgroup {
    inode: u64,
    pub labels: Labels,
    pub site: Site,
}

#[derive(Default)]
pub struct Cgroups {
    pub counted: BTreeMap<PathBuf, Cgroup>,
    /// Wanted, but over `cgroups.max` or the descriptor budget. They are let in as room comes free.
    pub dropped: BTreeMap<PathBuf, u64>,
    wanted: Vec<Wanted>,
    has_warned: bool,
}

/// Brings a cgroup's units in line with `wanted`. Fails only if descriptors ran out.
fn open(site: &mut Site, path: &Path, wanted: &[Wanted], setup: &Setup) -> Result<(), Errno> {
    site.close_unwanted(&wanted.iter().collect::<Vec<_>>());
    let directory = match setup.hierarchy.as_ref().map(|hierarchy| File::open(hierarchy.root.join(path))) {
        Ok(Ok(directory)) => directory,
        Ok(Err(error)) if Errno::from_io_error(&error) == Some(Errno::MFILE) => return Err(Errno::MFILE),
        // It is already gone, and word of that is on its way.
        _ => return Ok(()),
    };
    let mut result = Ok(());
    for wanted in wanted {
        let target = Target::Cgroup { directory: directory.as_raw_fd(), cpu: wanted.cpu };
        if let Some(unit) = site.open(&setup.descriptors, &setup.layout, wanted, target) {
            unit.start();
            result = result.and(
                unit.refusal()
                    .filter(|errno| matches!(*errno, Errno::MFILE | Errno::NFILE))
                    .map_or(Ok(()), Err),
            );
        }
    }
    result
}

fn book_clocks(site: &mut Site, path: &Path, setup: &Setup, elapsed: Duration) {
    let hierarchy = setup.hierarchy.as_ref().ok().filter(|_| setup.reads_cgroup_clocks);
    let times = hierarchy.and_then(|hierarchy| hierarchy.cpu_times(path));
    site.book_clocks([times.map(|t| t[0]), times.map(|t| t[1]), None], elapsed.as_nanos() as f64);
}

impl Cgroups {
    /// Opens what is missing and closes what is not wanted, in every cgroup.
    pub fn sync(&mut self, setup: &Setup, now: Duration) {
        self.wanted = site::wanted(&setup.layout, Audience::CGROUPS, &setup.machine, setup.cpus.as_ref());
        let mut room = setup.max_cgroups;
        self.counted.retain(|path, cgroup| {
            let stays = room > 0 && open(&mut cgroup.site, path, &self.wanted, setup).is_ok();
            match stays {
                true => room -= 1,
                false => _ = self.dropped.insert(path.clone(), cgroup.inode),
            }
            stays
        });
        self.admit(setup, now);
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
        for change in changes {
            match change {
                Change::Gone(path) => {
                    self.counted.remove(&path);
                    self.dropped.remove(&path);
                }
                // A cgroup that replaces another at once carries its series on.
                Change::Appeared(path, inode) => match self.counted.get_mut(&path) {
                    Some(Cgroup { site, inode: known, .. }) => {
                        *known = inode;
                        read_site(site, setup, &mut Vec::new());
                        site.units.clear();
                        site.reset_clocks();
                        book_clocks(site, &path, setup, Duration::ZERO);
                        if open(site, &path, &self.wanted, setup).is_err() {
                            self.counted.remove(&path);
                            self.dropped.insert(path, inode);
                        }
                    }
                    None => _ = self.dropped.insert(path, inode),
                },
            }
        }
        self.admit(setup, now);
    }

    fn cost(&self) -> usize {
        self.wanted.iter().map(|wanted| wanted.members.len()).sum()
    }

    /// Whether a dropped cgroup could be let in.
    pub fn has_room(&self, setup: &Setup) -> bool {
        !self.dropped.is_empty()
            && self.counted.len() < setup.max_cgroups
            && self.cost() <= setup.descriptors.available()
    }

    /// Starts counting waiting cgroups, each whole or not at all.
    fn admit(&mut self, setup: &Setup, now: Duration) {
        while self.has_room(setup) {
            let Some(waiting) = self.dropped.first_entry() else { break };
            let mut site = Site::new(&setup.layout, now);
            if open(&mut site, waiting.key(), &self.wanted, setup).is_err() {
                break;
            }
            let (path, inode) = waiting.remove_entry();
            book_clocks(&mut site, &path, setup, Duration::ZERO);
            let labels = [("cgroup", label(&path))].into();
            self.counted.insert(path, Cgroup { inode, labels, site });
        }
        if !self.dropped.is_empty() && !std::mem::replace(&mut self.has_warned, true) {
            let fix = match self.counted.len() >= setup.max_cgroups {
                true => "raise cgroups.max".to_owned(),
                false => format!(
                    "each needs {} descriptors, so raise the hard limit (ulimit -Hn, LimitNOFILE=)",
                    self.cost()
                ),
            };
            tracing::warn!("{} cgroups are not counted: {fix}, or include fewer", self.dropped.len());
        }
    }

    /// Returns how many reads failed.
    pub fn read(&mut self, setup: &Setup, now: Duration, elapsed: Duration) -> u64 {
        let mut words = Vec::new();
        let read = |(path, Cgroup { site, .. }): (&PathBuf, &mut Cgroup)| {
            site.row.begin_reading();
            book_clocks(site, path, setup, elapsed.min(now.saturating_sub(site.row.born)));
            read_site(site, setup, &mut words)
        };
        self.counted.iter_mut().map(read).sum()
    }

    pub fn sites(&mut self) -> impl Iterator<Item = &mut Site> {
        self.counted.values_mut().map(|cgroup| &mut cgroup.site)
    }
}

fn read_site(site: &mut Site, setup: &Setup, words: &mut Vec<u64>) -> u64 {
    let outcomes = site.units.iter_mut().map(|unit| unit.read(&mut site.row, &setup.layout, None, words));
    outcomes.filter(|outcome| *outcome == Outcome::Failed).count() as u64
}
