//! Finished series, as every output format sees them.

use std::time::Duration;

use crate::{collect::subject::Labels, plan::naming::BaseUnit};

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
    pub middle: String,
    pub unit: Option<BaseUnit>,
    pub kind: Kind,
    /// One line.
    pub help: String,
    pub points: Vec<Point>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    /// Whose it is. Shared with the other families of its scope.
    pub labels: Labels,
    pub more_labels: Labels,
    pub value: f64,
    /// When counting began, on the pipeline's clock.
    pub since: Duration,
}

impl Family {
    pub fn new(subject: &'static str, middle: &str, unit: Option<BaseUnit>, kind: Kind, help: &str) -> Self {
        let words = help.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        Self {
            subject,
            middle: middle.to_owned(),
            unit,
            kind,
            help: words.collect::<Vec<_>>().join(" "),
            points: Vec::new(),
        }
    }

    pub fn with(mut self, labels: impl Into<Labels>, value: f64) -> Self {
        self.points.push(Point {
            labels: labels.into(),
            more_labels: Labels::default(),
            value,
            since: Duration::ZERO,
        });
        self
    }
}
