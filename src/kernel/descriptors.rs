//! Owned perf descriptors, and the budget that they are drawn from.

use std::{
    os::fd::RawFd,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use rustix::{
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

use super::perf::{Kernel, Perf, Role, Target};
use crate::plan::counter::Attr;

struct Pool {
    perf: Arc<dyn Perf>,
    budget: usize,
    in_use: AtomicUsize,
}

#[derive(Clone)]
pub struct Descriptors(Arc<Pool>);

/// Closed on drop.
pub struct Descriptor {
    raw: RawFd,
    pool: Arc<Pool>,
}

/// What is left for counters once HTTP and files have their share of `limit`.
pub fn budget_within(limit: usize) -> usize {
    limit.saturating_sub(reserve(limit))
}

fn reserve(limit: usize) -> usize {
    (limit / 4).clamp(24, 640)
}

fn soft_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// How many connections the reserve holds, beside the process's own descriptors.
pub fn max_connections() -> usize {
    reserve(soft_limit()).saturating_sub(48).clamp(4, 512)
}

impl Descriptors {
    pub fn new(perf: Arc<dyn Perf>, budget: usize) -> Self {
        Self(Arc::new(Pool { perf, budget, in_use: AtomicUsize::new(0) }))
    }

    /// The real kernel's, with the soft limit raised to the hard one.
    pub fn of_this_process() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If this is refused, the soft limit read below still holds.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        Self::new(Arc::new(Kernel), budget_within(soft_limit()))
    }

    /// A pool for probing, which must work even when cgroups have taken the whole budget.
    pub fn borrow_briefly(&self) -> Self {
        Self::new(self.0.perf.clone(), self.available().max(16))
    }

    pub fn budget(&self) -> usize {
        self.0.budget
    }

    pub fn in_use(&self) -> usize {
        self.0.in_use.load(Relaxed)
    }

    pub fn available(&self) -> usize {
        self.budget().saturating_sub(self.in_use())
    }

    pub fn open(&self, attr: &Attr, target: Target, role: Role) -> Result<Descriptor, Errno> {
        if self.available() == 0 {
            return Err(Errno::MFILE);
        }
        let raw = match self.0.perf.open(attr, target, role) {
            // Some PMUs cannot count guests, and want to be told not to.
            Err(Errno::OPNOTSUPP) if !attr.exclude_guest && !attr.exclude_host => {
                let retried = self.0.perf.open(&Attr { exclude_guest: true, ..*attr }, target, role);
                retried.map_err(|_| Errno::OPNOTSUPP)
            }
            result => result,
        }?;
        self.0.in_use.fetch_add(1, Relaxed);
        Ok(Descriptor { raw, pool: self.0.clone() })
    }
}

impl Descriptor {
    pub fn raw(&self) -> RawFd {
        self.raw
    }

    pub fn read(&self, words: &mut [u64]) -> Result<usize, Errno> {
        // A task's group cannot be read in the moment when one of its children exits.
        for _ in 0..1000 {
            match self.pool.perf.read(self.raw, words) {
                Err(Errno::CHILD) => std::thread::sleep(std::time::Duration::from_micros(100)),
                result => return result,
            }
        }
        Err(Errno::CHILD)
    }

    pub fn enable(&self) -> Result<(), Errno> {
        self.pool.perf.enable(self.raw)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.pool.perf.close(self.raw);
        self.pool.in_use.fetch_sub(1, Relaxed);
    }
}
