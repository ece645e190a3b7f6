//! The native engine: each cgroup has its own counters on every CPU.

use std::{fs::File, os::fd::AsRawFd, path::Path};

use rustix::io::Errno;

use crate::{
    collect::{
        Setup,
        site::{self, Site, Wanted},
        unit::Outcome,
    },
    kernel::perf::Target,
    plan::layout::Audience,
};

#[derive(Default)]
pub struct Native {
    wanted: Vec<Wanted>,
    words: Vec<u64>,
}

fn is_shortage(errno: &Errno) -> bool {
    matches!(*errno, Errno::MFILE | Errno::NFILE)
}

impl Native {
    pub fn follow(&mut self, setup: &Setup) {
        self.wanted = site::wanted(&setup.layout, Audience::CGROUPS, &setup.machine, setup.cpus.as_ref());
    }

    /// Descriptors for each cgroup.
    pub fn cost(&self) -> usize {
        self.wanted.iter().map(|wanted| wanted.members.len()).sum()
    }

    /// Opens what a cgroup lacks and closes what it should not have. False if descriptors ran out.
    pub fn open(&self, site: &mut Site, path: &Path, setup: &Setup) -> bool {
        site.close_unwanted(&self.wanted.iter().collect::<Vec<_>>());
        let directory = match setup.hierarchy.as_ref().map(|hierarchy| File::open(hierarchy.root.join(path)))
        {
            Ok(Ok(directory)) => directory,
            Ok(Err(error)) if Errno::from_io_error(&error).as_ref().is_some_and(is_shortage) => return false,
            // It is already gone, and word of that is on its way.
            _ => return true,
        };
        self.wanted.iter().all(|wanted| {
            let target = Target::Cgroup { directory: directory.as_raw_fd(), cpu: wanted.cpu };
            site.open(&setup.descriptors, &setup.layout, wanted, target).is_none_or(|unit| {
                unit.start();
                !unit.refusal().as_ref().is_some_and(is_shortage)
            })
        })
    }

    /// Returns how many reads failed.
    pub fn read(&mut self, site: &mut Site, setup: &Setup) -> u64 {
        let outcomes =
            site.units.iter_mut().map(|unit| unit.read(&mut site.row, &setup.layout, None, &mut self.words));
        outcomes.filter(|outcome| *outcome == Outcome::Failed).count() as u64
    }
}
