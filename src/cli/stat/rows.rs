//! The last reading, as the rows that `perf stat` prints.

use std::collections::HashSet;

use crate::{
    collect::{
        row::{Column, Tally},
        subject::Part,
    },
    pipeline::Pipeline,
    plan::{
        Formula, Output,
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
    /// Nanoseconds, summed over CPUs.
    pub running: f64,
    pub coverage: f64,
}

#[derive(Debug, Clone)]
pub struct Metric {
    pub name: String,
    pub value: Option<f64>,
    pub unit: String,
    pub exceeded: Option<bool>,
}

/// A metric stands beside the first of its events that no earlier row shows.
#[derive(Debug, Clone)]
pub struct Row {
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

fn unsupported(event: &str) -> Row {
    let count = Count {
        event: event.to_owned(),
        value: Value::NotSupported,
        unit: String::new(),
        running: 0.0,
        coverage: 1.0,
    };
    Row { count: Some(count), metric: None }
}

fn metric(output: &Output, value: Option<f64>, exceeded: Option<bool>) -> Option<Metric> {
    let value = value.map(|value| value * output.scale_unit.scale);
    Some(Metric { name: output.asked.name.clone(), value, unit: output.scale_unit.unit.clone(), exceeded })
}

pub fn rows<'a>(pipeline: &'a Pipeline, parts: &'a [Part<'a>]) -> Vec<Row> {
    let mut table = Table {
        pipeline,
        deriver: Deriver::new(&pipeline.collector),
        parts,
        shown: HashSet::new(),
        rows: Vec::new(),
    };
    let mut absent = pipeline.plan.skipped.iter().filter(|skipped| !skipped.asked.is_metric).peekable();
    for (output, binding) in pipeline.plan.outputs.iter().zip(&pipeline.collector.setup.layout.bindings) {
        while let Some(skipped) = absent.next_if(|skipped| skipped.asked.place <= output.asked.place) {
            table.rows.push(unsupported(&skipped.asked.name));
        }
        match (binding, output.asked.is_metric) {
            (Ok(binding), true) => table.add_metric(output, binding),
            (Ok(binding), false) => table.add_event(output, binding),
            (Err(_), true) => table.rows.push(Row { count: None, metric: metric(output, None, None) }),
            (Err(_), false) => table.rows.push(unsupported(&output.label)),
        }
    }
    table.rows.extend(absent.map(|skipped| unsupported(&skipped.asked.name)));
    table.rows
}

impl Table<'_> {
    fn add_count(&mut self, event: &str, scale_unit: &ScaleUnit, bound: Bound, output: &Output) {
        let slots = bound.1.concat();
        let cells = slots
            .iter()
            .flat_map(|&slot| self.parts.iter().map(move |part| part.row.window(Column::slot(slot))));
        let times: Tally = cells.sum();
        let value = match self.deriver.gauge(output.asked.scope, bound, self.parts) {
            Ok(value) => Value::Counted(value * scale_unit.scale),
            Err(Absence::Fault(_)) => Value::NotSupported,
            Err(_) => Value::NotCounted,
        };
        let count = Count {
            event: event.to_owned(),
            value,
            unit: scale_unit.unit.clone(),
            running: times.running,
            coverage: times.coverage(),
        };
        self.rows.push(Row { count: Some(count), metric: None });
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
            None => self.rows.push(Row { count: None, metric: metric(output, value, exceeded) }),
        }
    }
}
