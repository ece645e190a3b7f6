//! The rows of every subject, in perf's order.

use std::collections::HashMap;

use super::{
    cgroups::Section,
    rows::{Row, Value, rows},
    target::Split,
};
use crate::{
    collect::{Collector, subject::Part},
    config::{place::Place, value::Scope},
    pipeline::Pipeline,
    plan::Asked,
};

/// One CPU, core, thread or cgroup, or the whole.
#[derive(Clone)]
pub struct Source<'a> {
    pub id: Option<String>,
    pub section: Option<&'a Section>,
    pub parts: Vec<Part<'a>>,
}

pub struct Block {
    /// Such as `0` for a CPU, `S0-D0-C1` or `bash-12`.
    pub id: Option<String>,
    pub cgroup: Option<String>,
    pub parts: usize,
    /// Every block of a split has the same rows, some of which may have no counter.
    pub rows: Vec<Row>,
}

pub struct View {
    pub split: Split,
    pub sections: Vec<Section>,
    pub optional: Vec<Place>,
    /// As they were when counting began, since a thread may end.
    pub thread_names: HashMap<u32, String>,
    /// Among all the machine's threads, most count nothing.
    pub hides_zeros: bool,
    pub hides_all: bool,
}

impl View {
    pub fn sources<'a>(&'a self, collector: &'a Collector) -> Vec<Source<'a>> {
        let Split::Host(scope) = self.split else {
            let sources = collector.threads.iter().map(|thread| {
                let name = self.thread_names.get(&thread.task.id).map_or("unknown", String::as_str);
                let parts = vec![Part { cpu: None, row: &thread.site.row }];
                Source { id: Some(format!("{name}-{}", thread.task.id)), section: None, parts }
            });
            return sources.collect();
        };
        let subjects = collector.subjects(scope);
        if self.sections.is_empty() {
            let sources = subjects.into_iter().map(|subject| {
                let numbers = subject.labels.iter().map(|(_, number)| number);
                let id = match scope {
                    Scope::Cpu => numbers.cloned().collect(),
                    _ => ["S", "-D", "-C"]
                        .iter()
                        .zip(numbers)
                        .map(|(letter, n)| format!("{letter}{n}"))
                        .collect(),
                };
                Source { id: self.split.column().and(Some(id)), section: None, parts: subject.parts }
            });
            return sources.collect();
        }
        let parts = |section: &Section| match &section.path {
            Some(path) => {
                let cgroup = collector.cgroups.counted.get(path);
                cgroup.map(|cgroup| Part { cpu: None, row: &cgroup.site.row }).into_iter().collect()
            }
            None => subjects.iter().flat_map(|subject| subject.parts.clone()).collect(),
        };
        self.sections
            .iter()
            .map(|section| Source { id: None, section: Some(section), parts: parts(section) })
            .collect()
    }

    pub fn blocks(&self, pipeline: &Pipeline, sources: &[Source]) -> Vec<Block> {
        let block = |source: &Source| {
            let only = source.section.and_then(|section| section.only.as_ref());
            let wanted = |asked: &Asked| !self.hides_all && only.is_none_or(|place| *place == asked.place);
            Block {
                id: source.id.clone(),
                cgroup: source.section.map(|section| section.name.clone()),
                parts: source.parts.len(),
                rows: rows(pipeline, &source.parts, wanted, &self.optional),
            }
        };
        sources.iter().map(block).collect()
    }

    /// CPUs and threads are listed under each event; sockets, dies, cores and cgroups each list their events.
    pub fn lines<'a>(&self, blocks: &'a [Block]) -> Vec<(&'a Block, &'a Row)> {
        let numbered =
            |block: &'a Block| block.rows.iter().enumerate().map(move |(index, row)| (index, block, row));
        let mut lines: Vec<_> = blocks.iter().flat_map(numbered).collect();
        if !self.split.sums_cpus() && self.split.column().is_some() {
            lines.sort_by_key(|(index, ..)| *index);
        }
        let is_shown = |row: &Row| match (&row.count, &row.metric) {
            (Some(count), _) if self.hides_zeros => {
                matches!(count.value, Value::Counted(value) if value != 0.0)
            }
            (Some(count), metric) if matches!(self.split, Split::Host(scope) if scope != Scope::Node) => {
                count.counters > 0
                    || count.value == Value::NotSupported
                    || metric.as_ref().is_some_and(|metric| metric.value.is_some())
            }
            (None, Some(metric)) if self.hides_zeros => metric.value.is_some(),
            _ => true,
        };
        lines.into_iter().filter(|(.., row)| is_shown(row)).map(|(_, block, row)| (block, row)).collect()
    }
}
