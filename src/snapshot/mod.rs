//! Readings -> Snapshot: the series of one moment, shared by every reader.

pub mod derive;
pub mod family;
pub mod health;
pub mod missing;
mod plausibility;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use self::{
    derive::{Absence, Bound, Deriver, coverage},
    family::{Family, Kind, Point},
    health::Health,
};
use crate::{
    collect::{
        Collector,
        row::Column,
        subject::{Labels, Part, Subject},
    },
    config::value::Scope,
    plan::{Output, Plan, Skipped, layout::Binding, naming::BaseUnit},
};

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// None is empty.
    pub families: Vec<Family>,
    pub missing: Vec<Skipped>,
}

struct Builder<'a> {
    collector: &'a Collector,
    deriver: Deriver<'a>,
    snapshot: Snapshot,
    /// Node-wide, by configured name. The host's counters speak for a name that has them.
    coverage: BTreeMap<&'a str, (Scope, f64)>,
}

fn point(subject: &Subject, more_labels: &Labels, value: f64) -> Point {
    let since = subject.parts.iter().map(|part| part.row.born).min().unwrap_or_default();
    Point { labels: subject.labels.clone(), more_labels: more_labels.clone(), value, since }
}

fn family_of(output: &Output) -> Family {
    let series = &output.series;
    let unit = Some(&output.scale_unit.unit).filter(|unit| series.unit.is_none() && !unit.is_empty());
    let unit = unit.map(|unit| format!(", in {unit}")).unwrap_or_default();
    let (what, name) =
        if output.asked.is_metric { ("metric", &output.label) } else { ("event", &output.written) };
    let kind = if series.is_counter { Kind::Counter } else { Kind::Gauge };
    let help = format!("{} [perf {what} {name}{unit}]", output.description);
    Family::new(output.asked.scope.name(), &series.middle, series.unit, kind, &help)
}

impl Snapshot {
    pub fn new(plan: &Plan, collector: &Collector, health: &Health) -> Self {
        let setup = &collector.setup;
        let missing = missing::foreseen(plan, &setup.layout, setup.hierarchy.as_ref().err());
        let snapshot = Self { families: Vec::new(), missing };
        let mut builder =
            Builder { collector, deriver: Deriver::new(collector), snapshot, coverage: BTreeMap::new() };
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        let implausible = plausibility::implausible_pmus(plan, collector);
        for (output, binding) in plan.outputs.iter().zip(&setup.layout.bindings) {
            let Ok(binding) = binding else { continue };
            if binding
                .value
                .iter()
                .flatten()
                .any(|&slot| implausible.contains(&*setup.layout.slots[slot].counter.pmu))
            {
                builder
                    .snapshot
                    .missing
                    .push(Skipped { asked: output.asked.clone(), why: plausibility::why() });
            } else {
                scopes.entry(output.asked.scope).or_default().push((output, binding));
            }
        }
        scopes.iter().for_each(|(&scope, outputs)| builder.add_scope(scope, outputs));

        let Builder { mut snapshot, coverage, .. } = builder;
        snapshot.missing = missing::with_groups(snapshot.missing, plan);
        let help = "Time running over time enabled in the window, for each configured event and metric.";
        let by_name = health::gauge("coverage", Some(BaseUnit::Ratio), help);
        snapshot.families.push(
            coverage
                .iter()
                .fold(by_name, |f, (name, (_, ratio))| f.with([("name", name.to_string())], *ratio)),
        );
        snapshot.families.push(health::unavailable(&snapshot.missing));
        snapshot.families.extend(health::families(collector, health));
        snapshot.families.retain(|family| !family.points.is_empty());
        snapshot
    }
}

impl<'a> Builder<'a> {
    fn add_scope(&mut self, scope: Scope, outputs: &[(&'a Output, &'a Binding)]) {
        let subjects = self.collector.subjects(scope);
        let all_parts: Vec<_> = subjects.iter().flat_map(|subject| &subject.parts).copied().collect();
        let help = "1 while a metric is past its threshold, else 0.";
        let mut thresholds = Family::new(scope.name(), "threshold_exceeded", None, Kind::Gauge, help);
        let mut by_name = HashMap::new();
        for &(output, binding) in outputs {
            let points = self.points(output, binding, &subjects, &mut thresholds);
            let families = &mut self.snapshot.families;
            let index = *by_name.entry((&output.series.middle, output.series.unit)).or_insert_with(|| {
                families.push(family_of(output));
                families.len() - 1
            });
            families[index].points.extend(points);
            if let Some(ratio) = coverage(binding.value.iter().flatten().copied(), &all_parts) {
                let (first_scope, lowest) = self.coverage.entry(&output.asked.name).or_insert((scope, ratio));
                *lowest = if *first_scope == scope { lowest.min(ratio) } else { *lowest };
            }
        }
        let slots: BTreeSet<_> =
            outputs.iter().flat_map(|(_, binding)| binding.value.iter().flatten()).copied().collect();
        let help = "Time running over time enabled in the window: the lowest of the counters, and 1 if idle.";
        let mut lowest = Family::new(scope.name(), "coverage", Some(BaseUnit::Ratio), Kind::Gauge, help);
        let none = Labels::default();
        lowest.points.extend(
            subjects.iter().filter_map(|s| Some(point(s, &none, coverage(slots.iter().copied(), &s.parts)?))),
        );
        self.snapshot.families.extend([thresholds, lowest]);
    }

    fn points(
        &mut self,
        output: &Output,
        binding: &Binding,
        subjects: &[Subject<'a>],
        thresholds: &mut Family,
    ) -> Vec<Point> {
        let asked = &output.asked;
        let pmu: Labels = asked.core_pmu.iter().map(|pmu| ("pmu", pmu.clone())).collect();
        let threshold = output.threshold.as_ref().zip(binding.threshold.as_ref()).map(|(formula, slots)| {
            let labels: Labels =
                [("metric", asked.name.clone())].into_iter().chain(pmu.iter().cloned()).collect();
            (Bound(formula, slots), labels)
        });
        let (mut points, mut worst) = (Vec::with_capacity(subjects.len()), Absence::Undefined);
        for subject in subjects {
            match self
                .deriver
                .value(output, Bound(&output.value, &binding.value), &subject.parts)
                .map(|v| v * output.series.factor)
            {
                Ok(value) if value.is_finite() => points.push(point(subject, &pmu, value)),
                Ok(_) | Err(Absence::Undefined) => continue,
                Err(absence) => {
                    worst = absence;
                    continue;
                }
            }
            if let Some((bound, labels)) = &threshold {
                let verdict = self.deriver.gauge(asked.scope, *bound, &subject.parts);
                thresholds
                    .points
                    .extend(verdict.ok().map(|verdict| point(subject, labels, f64::from(verdict != 0.0))));
            }
        }
        // Under a second without a turn is only multiplexing.
        let has_waited = |part: &Part| {
            binding.value.iter().flatten().any(|&slot| part.row.window(Column::slot(slot)).enabled >= 1e9)
        };
        let is_news = points.is_empty()
            && (worst != Absence::NotRunning || subjects.iter().flat_map(|s| &s.parts).any(has_waited));
        let why = missing::explain(worst, asked.scope, &self.collector.setup).filter(|_| is_news);
        self.snapshot.missing.extend(why.map(|why| Skipped { asked: asked.clone(), why }));
        points
    }
}
