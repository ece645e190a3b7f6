//! The last reading of one subject, as the rows that `perf stat` prints.

use std::collections::HashSet;

use crate::{
    collect::{
        row::{Column, State, Tally},
        subject::Part,
    },
    config::place::Place,
    pipeline::Pipeline,
    plan::{
        Asked, Formula, Output,
        layout::{Binding, SlotId},
    },
    snapshot::derive::{Absence, Bound, Deriver},
    syntax::unit::ScaleUnit,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value {
    Counted(f64),
    NotCounted,
    NotSupported,
}

#[derive(Debug, Clone)]
pub struct Count {
    pub event: String,
    pub value: Value,
    pub unit: String,
    /// Whether the value is a scaled count, and so has decimals.
    pub is_scaled: bool,
    /// How many counters it sums. A supported event with none is not counted on this subject.
    pub counters: usize,
    /// Nanoseconds, summed over the counters.
    pub running: f64,
    pub coverage: f64,
    /// Over several runs, the standard error of the mean, in percent.
    pub deviation: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct Metric {
    pub name: String,
    /// On a hybrid machine, the kind of core.
    pub pmu: Option<String>,
    pub value: Option<f64>,
    pub unit: String,
    pub exceeded: Option<bool>,
}

/// A metric stands beside the first of its events that no earlier row shows.
#[derive(Debug, Clone)]
pub struct Row {
    pub place: Place,
    pub count: Option<Count>,
    pub metric: Option<Metric>,
}

struct Table<'a> {
    pipeline: &'a Pipeline,
    deriver: Deriver<'a>,
    parts: &'a [Part<'a>],
    shown: HashSet<Vec<SlotId>>,
    rows: Vec<Row>,
}

fn metric(output: &Output, value: Option<f64>, exceeded: Option<bool>) -> Option<Metric> {
    Some(Metric {
        name: output.asked.name.clone(),
        pmu: output.asked.core_pmu.clone(),
        value: value.map(|value| value * output.scale_unit.scale),
        unit: output.scale_unit.unit.clone(),
        exceeded,
    })
}

/// The rows of the requests that are `wanted`. What is `optional` has none unless it can be counted.
pub fn rows<'a>(
    pipeline: &'a Pipeline,
    parts: &'a [Part<'a>],
    wanted: impl Fn(&Asked) -> bool,
    optional: &[Place],
) -> Vec<Row> {
    let deriver = Deriver::new(&pipeline.collector);
    let mut table = Table { pipeline, deriver, parts, shown: HashSet::new(), rows: Vec::new() };
    let outputs = pipeline.plan.outputs.iter().zip(&pipeline.collector.setup.layout.bindings);
    for (output, binding) in outputs.filter(|(output, _)| wanted(&output.asked)) {
        let place = output.asked.place.clone();
        match (binding, output.asked.is_metric) {
            (Ok(binding), true) => table.add_metric(output, binding),
            (Ok(binding), false) => table.add_event(output, binding),
            (Err(_), _) if optional.contains(&place) => {}
            (Err(_), true) => table.rows.push(Row { place, count: None, metric: metric(output, None, None) }),
            (Err(_), false) => table.add_unsupported(&output.label, place),
        }
    }
    let absent = pipeline.plan.skipped.iter().map(|skipped| &skipped.asked);
    let is_on_other_cores =
        |asked: &Asked| {
            asked.core_pmu.is_some()
                && pipeline.plan.outputs.iter().any(|output| {
                    output.asked.place == asked.place && output.asked.core_pmu != asked.core_pmu
                })
        };
    for asked in absent.filter(|asked| !asked.is_metric && wanted(asked) && !is_on_other_cores(asked)) {
        table.add_unsupported(&asked.name, asked.place.clone());
    }
    table.rows.sort_by(|a, b| a.place.cmp(&b.place));
    table.rows
}

impl Table<'_> {
    fn add_unsupported(&mut self, event: &str, place: Place) {
        let count = Count {
            event: event.to_owned(),
            value: Value::NotSupported,
            unit: String::new(),
            is_scaled: false,
            counters: 0,
            running: 0.0,
            coverage: 1.0,
            deviation: None,
        };
        self.rows.push(Row { place, count: Some(count), metric: None });
    }

    fn add_count(&mut self, event: &str, scale_unit: &ScaleUnit, bound: Bound, output: &Output) {
        let slots = bound.1.concat();
        let cells = || {
            slots.iter().flat_map(|&slot| self.parts.iter().map(move |part| (part.row, Column::slot(slot))))
        };
        // A time that is read from a file is one counter that always runs.
        let (times, counters) = match slots.is_empty() {
            true => (Tally::whole(0.0, 1.0), 1),
            false => (
                cells().map(|(row, column)| row.window(column)).sum(),
                cells().filter(|(row, column)| row.state(*column) != State::Absent).count(),
            ),
        };
        let value = match self.deriver.gauge(output.asked.scope, bound, self.parts) {
            Ok(value) if times.running > 0.0 || value != 0.0 => Value::Counted(value * scale_unit.scale),
            Err(Absence::Fault(_)) => Value::NotSupported,
            _ => Value::NotCounted,
        };
        let count = Count {
            event: event.to_owned(),
            value,
            unit: scale_unit.unit.clone(),
            is_scaled: scale_unit.scale.fract() != 0.0,
            counters,
            running: times.running,
            coverage: times.coverage(),
            deviation: None,
        };
        self.rows.push(Row { place: output.asked.place.clone(), count: Some(count), metric: None });
        self.shown.insert(slots);
    }

    fn add_event(&mut self, output: &Output, binding: &Binding) {
        // perf also shows the `slots` that it adds to lead the topdown events.
        let layout = &self.pipeline.collector.setup.layout;
        let needy = binding.value.iter().flatten().find(|&&slot| layout.slots[slot].counter.needs_slots);
        let leader = needy
            .and_then(|slot| layout.groups.iter().find(|group| group.slots.contains(slot)))
            .map(|group| group.slots.start);
        if let Some(leader) = leader {
            let plan = &self.pipeline.plan;
            let name = layout.slots[leader].counter.slots_name(plan.hybrid);
            let mut shown = self.rows.iter().filter_map(|row| row.count.as_ref()).map(|count| &count.event);
            if !shown.any(|event| *event == name) && plan.outputs.iter().all(|output| output.label != name) {
                self.add_count(&name, &ScaleUnit::default(), Bound(&output.value, &[vec![leader]]), output);
            }
        }
        self.add_count(&output.label, &output.scale_unit, Bound(&output.value, &binding.value), output);
    }

    fn add_metric(&mut self, output: &Output, binding: &Binding) {
        let first = self.rows.len();
        let threshold = output.threshold.as_ref().zip(binding.threshold.as_ref());
        for (formula, slots) in [(&output.value, &binding.value)].into_iter().chain(threshold) {
            for ((operand, (event, scale_unit)), slots) in
                formula.operands.iter().zip(&formula.events).zip(slots)
            {
                if !slots.is_empty() && !self.shown.contains(slots) {
                    self.add_count(
                        event,
                        scale_unit,
                        Bound(&Formula::of(operand.clone()), std::slice::from_ref(slots)),
                        output,
                    );
                }
            }
        }
        let mut evaluate =
            |formula, slots| self.deriver.gauge(output.asked.scope, Bound(formula, slots), self.parts).ok();
        let value = evaluate(&output.value, &binding.value);
        let exceeded =
            threshold.and_then(|(formula, slots)| evaluate(formula, slots)).map(|verdict| verdict != 0.0);
        match self.rows.get_mut(first) {
            Some(row) => row.metric = metric(output, value, exceeded),
            None => self.rows.push(Row {
                place: output.asked.place.clone(),
                count: None,
                metric: metric(output, value, exceeded),
            }),
        }
    }
}
