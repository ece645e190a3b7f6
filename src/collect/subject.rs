//! What one series describes: the rows that are summed for it, and its labels.

use std::{collections::BTreeMap, sync::Arc};

use super::{Collector, row::Row};
use crate::config::value::Scope;

pub type Labels = Arc<[(&'static str, String)]>;

#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// `None` for a cgroup, which is never split by CPU.
    pub cpu: Option<u32>,
    pub row: &'a Row,
}

pub struct Subject<'a> {
    pub labels: Labels,
    pub parts: Vec<Part<'a>>,
}

impl Collector {
    pub fn subjects(&self, scope: Scope) -> Vec<Subject<'_>> {
        let keys: &[&str] = match scope {
            Scope::Node => &[],
            Scope::Socket => &["socket"],
            Scope::Die => &["socket", "die"],
            Scope::Core => &["socket", "die", "core"],
            Scope::Cpu => &["cpu"],
            Scope::Cgroup => {
                let cgroups = self.cgroups.counted.values();
                let part = |row| vec![Part { cpu: None, row }];
                return cgroups
                    .map(|c| Subject { labels: c.labels.clone(), parts: part(&c.site.row) })
                    .collect();
            }
        };
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for (cpu, site) in self.host.cpus.values() {
            subjects.entry(scope.part(cpu)).or_default().push(Part { cpu: Some(cpu.number), row: &site.row });
        }
        let online = self.setup.machine.topology.online();
        subjects.retain(|_, parts| {
            parts.iter().filter_map(|part| part.cpu).any(|cpu| online.contains(cpu) && self.setup.allows(cpu))
        });
        let labels = |numbers: [u32; 3]| {
            keys.iter().zip(numbers).map(|(&key, number)| (key, number.to_string())).collect()
        };
        subjects.into_iter().map(|(numbers, parts)| Subject { labels: labels(numbers), parts }).collect()
    }
}
