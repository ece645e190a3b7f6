//! Finished series, as every output format sees them.

use std::{
    borrow::Cow,
    ops::Range,
    sync::{Arc, LazyLock},
    time::Duration,
};

use crate::{collect::subject::Labels, plan::naming::BaseUnit};

type Text = Cow<'static, str>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Counter,
    Gauge,
    /// Its labels are the message, and its value is 1.
    Info,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Family {
    /// The word after `pmu`: a scope, `exporter` or `machine`.
    pub subject: &'static str,
    /// The rest of the name, without unit, `_total` or `_info`.
    pub middle: Text,
    pub unit: Option<BaseUnit>,
    pub kind: Kind,
    /// One line.
    pub help: Text,
    /// The event or metric of the config that it comes from.
    pub configured_as: Option<String>,
    pub runs: Vec<Run>,
}

/// Whom the series of one scope are about. Every family of the scope walks this, so it is kept in one piece.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Owners {
    /// The same for every owner.
    keys: Vec<&'static str>,
    text: String,
    values: Vec<Range<usize>>,
    /// When counting began, on the pipeline's clock.
    since: Vec<Duration>,
}

impl Owners {
    pub fn push(&mut self, labels: &[(&'static str, String)], since: Duration) {
        if self.since.is_empty() {
            self.keys.extend(labels.iter().map(|(key, _)| key));
        }
        for (_, value) in labels {
            self.values.push(self.text.len()..self.text.len() + value.len());
            self.text.push_str(value);
        }
        self.since.push(since);
    }
}

/// Series of one family that differ only in their owner.
#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub owners: Arc<Owners>,
    pub more_labels: Labels,
    /// Each with the index of its owner.
    pub values: Vec<(usize, f64)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Point<'a> {
    run: &'a Run,
    owner: usize,
    pub value: f64,
}

impl<'a> Point<'a> {
    pub fn since(self) -> Duration {
        self.run.owners.since[self.owner]
    }

    pub fn labels(self) -> impl Iterator<Item = (&'static str, &'a str)> {
        let Owners { keys, text, values, .. } = &*self.run.owners;
        let own = keys
            .iter()
            .zip(&values[self.owner * keys.len()..])
            .map(|(&key, value)| (key, &text[value.clone()]));
        own.chain(self.run.more_labels.iter().map(|(key, value)| (*key, value.as_str())))
    }
}

impl Family {
    pub fn new(
        subject: &'static str,
        middle: impl Into<Text>,
        unit: Option<BaseUnit>,
        kind: Kind,
        help: impl Into<Text>,
    ) -> Self {
        Self {
            subject,
            middle: middle.into(),
            unit,
            kind,
            help: help.into(),
            configured_as: None,
            runs: Vec::new(),
        }
    }

    /// Adds a series about the exporter itself.
    pub fn with(mut self, labels: impl IntoIterator<Item = (&'static str, String)>, value: f64) -> Self {
        static EXPORTER: LazyLock<Arc<Owners>> =
            LazyLock::new(|| Owners { since: vec![Duration::ZERO], ..Owners::default() }.into());
        self.runs.push(Run {
            owners: EXPORTER.clone(),
            more_labels: labels.into_iter().collect(),
            values: vec![(0, value)],
        });
        self
    }

    pub fn series(&self) -> usize {
        self.runs.iter().map(|run| run.values.len()).sum()
    }

    pub fn points(&self) -> impl Iterator<Item = Point<'_>> {
        self.runs
            .iter()
            .flat_map(|run| run.values.iter().map(move |&(owner, value)| Point { run, owner, value }))
    }
}
