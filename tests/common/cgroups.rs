//! Real cgroups of the test's own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{self, Command},
    sync::atomic::{AtomicUsize, Ordering},
};

use super::{have, have_root};

/// Removed on drop, with all that is below it.
pub struct Sandbox {
    pub root: PathBuf,
}

fn hierarchy() -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let mounts: Vec<Vec<_>> = mounts.lines().map(|line| line.split(' ').collect()).collect();
    let v1 = mounts.iter().find(|fields| fields[2] == "cgroup" && fields[3].contains("perf_event"));
    v1.or(mounts.iter().find(|fields| fields[2] == "cgroup2")).map(|fields| fields[1].into())
}

fn remove(path: &Path) {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().is_dir()).for_each(|entry| remove(&entry.path()));
    let _ = fs::remove_dir(path);
}

impl Sandbox {
    #[track_caller]
    pub fn new() -> Option<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        have_root().then_some(())?;
        let name = format!("pmu-exporter-test-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let root =
            hierarchy().map(|hierarchy| hierarchy.join(name)).filter(|root| fs::create_dir(root).is_ok());
        have(root.is_some(), "a writable cgroup hierarchy");
        root.map(|root| Self { root })
    }

    pub fn make(&self, name: &str) {
        fs::create_dir_all(self.root.join(name)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        remove(&self.root.join(name));
    }

    pub fn workload(&self, cgroup: &str, kind: &str, amount: usize) -> Command {
        let program = super::workload();
        assert!(program.exists(), "run `cargo build --examples` first");
        let mut command = Command::new(program);
        command.arg(self.root.join(cgroup)).args([kind, &amount.to_string()]);
        command
    }

    pub fn run(&self, cgroup: &str, kind: &str, amount: usize) {
        assert!(self.workload(cgroup, kind, amount).status().unwrap().success());
    }

    pub fn dying(&self) -> usize {
        let stat = fs::read_to_string(self.root.join("cgroup.stat")).unwrap_or_default();
        stat.lines().find_map(|line| line.strip_prefix("nr_dying_descendants ")?.parse().ok()).unwrap_or(0)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        remove(&self.root);
    }
}
