//! What one series describes: the rows that are summed for it, and its labels.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use super::{Collector, row::Row};
use crate::config::value::Scope;

pub type Labels = Arc<[(&'static str, String)]>;

#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// `None` for a cgroup or a thread, which is never split by CPU.
    pub cpu: Option<u32>,
    pub row: &'a Row,
}

pub struct Subject<'a> {
    pub labels: Cow<'a, [(&'static str, String)]>,
    pub parts: Vec<Part<'a>>,
}

impl Collector {
    /// A container that is restarted has several cgroups, at once or in turn, and one series.
    fn cgroup_subjects(&self, scope: Scope) -> Vec<Subject<'_>> {
        let part = |row| Part { cpu: None, row };
        let members = self.cgroups.counted.values().filter_map(|cgroup| {
            Some((cgroup.series.iter().find(|(own, _)| *own == scope)?, part(&cgroup.site.row)))
        });
        if scope == Scope::Cgroup {
            return members
                .map(|((_, labels), part)| Subject { labels: Cow::Borrowed(labels), parts: vec![part] })
                .collect();
        }
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for (series, member) in members {
            let retired =
                || self.cgroups.retired.get(series).map(|site| part(&site.row)).into_iter().collect();
            subjects.entry(series).or_insert_with(retired).push(member);
        }
        subjects
            .into_iter()
            .map(|((_, labels), parts)| Subject { labels: Cow::Borrowed(labels), parts })
            .collect()
    }

    pub fn subjects(&self, scope: Scope) -> Vec<Subject<'_>> {
        let keys: &[&str] = match scope {
            Scope::Node if self.setup.of_tasks => {
                let parts = self.threads.iter().map(|thread| Part { cpu: None, row: &thread.site.row });
                return vec![Subject { labels: Cow::default(), parts: parts.collect() }];
            }
            Scope::Node => &[],
            Scope::Socket => &["socket"],
            Scope::Die => &["socket", "die"],
            Scope::Core => &["socket", "die", "core"],
            Scope::Cpu => &["cpu"],
            Scope::Cgroup | Scope::Pod | Scope::Container => return self.cgroup_subjects(scope),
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
