//! Flags to a config, and which of its skipped names are mistakes.

use std::{collections::BTreeSet, time::Duration};

use super::args::StatArgs;
use crate::{
    cli::Failure,
    config::{
        Cgroups, Config, Kubernetes,
        document::Document,
        place::Place,
        request::{Request, Selection, parse_metric_list},
        value::Scope,
    },
    pipeline::prepare::Prepared,
    plan::{Options, Skipped, resolve::no_core_pmu, skipped::Reason},
    snapshot::missing,
    syntax::event,
};

pub fn options(args: &StatArgs) -> Options {
    Options {
        keep_repeats: true,
        no_thresholds: args.metric_no_threshold,
        no_grouping: args.metric_no_group,
        no_merging: args.metric_no_merge,
        ..Options::default()
    }
}

/// `index` is the request's position, by which rows are put in the order asked for.
fn request<T>(what: T, index: usize) -> Request<T> {
    Request { what, name: None, scopes: BTreeSet::from([Scope::Node]), place: Place::default().index(index) }
}

pub fn config(args: &StatArgs) -> Result<Config, Failure> {
    let mut selection = Selection::default();
    for text in &args.event {
        for item in event::parse(text).map_err(|mistake| mistake.render(text, None))? {
            selection.events.push(request(item, selection.events.len()));
        }
    }
    for text in &args.metrics {
        for choice in parse_metric_list(text).map_err(|mistake| mistake.render(text, None))? {
            selection.metrics.push(request(choice, selection.events.len() + selection.metrics.len()));
        }
    }
    if args.event.is_empty() && args.metrics.is_empty() {
        return Err("name something to count, with -e or -M".into());
    }
    // With no window, a value covers the time since the last checkpoint.
    Ok(Config {
        selection,
        window: Duration::ZERO,
        cpus: None,
        tables: None,
        cgroups: Cgroups::default(),
        kubernetes: Kubernetes::default(),
        otlp: None,
        document: Document::default(),
    })
}

/// As in perf, a name that means nothing here is an error, and one that the hardware lacks is a row that says so.
pub fn refuse_mistakes(prepared: &Prepared) -> Result<(), Failure> {
    let plan = &prepared.plan;
    let is_mistake = |Skipped { asked, why }: &&Skipped| match asked.is_metric {
        true => !plan.outputs.iter().any(|output| output.asked.place == asked.place),
        false => *why != no_core_pmu(),
    };
    let missing = prepared.missing();
    let forbidden = missing
        .iter()
        .filter(|m| matches!(m.why.reason, Reason::NoPermission | Reason::Blocked | Reason::DescriptorLimit));
    match missing::by_cause(plan.skipped.iter().filter(is_mistake).chain(forbidden)).pop_first() {
        Some((why, names)) => Err(format!("cannot count {}: {}", names.join(", "), why.detail).into()),
        None => Ok(()),
    }
}
