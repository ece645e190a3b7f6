//! `list`: the events and metrics that can be named.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
};

use globset::{GlobBuilder, GlobMatcher};
use serde_json::{Map, Value, json};

use super::{
    Failure,
    args::{Global, ListArgs},
    print_json,
    terminal::{BOLD, DIM, Palette, printable, wrap},
};
use crate::{
    catalog::{Catalog, definition::MetricDefinition},
    plan::{
        encode::Encoder,
        inventory::{Kind, Listed},
    },
};

/// As perf spells them.
pub const KINDS: [&str; 8] = ["hw", "sw", "cache", "tracepoint", "pmu", "tool", "metric", "metricgroup"];

enum Filter {
    All,
    Kind(&'static [Kind]),
    Metrics,
    Groups,
    Glob(GlobMatcher),
    /// A part of a name, or a whole topic, PMU or group.
    Word(String),
}

impl Filter {
    fn parse(text: &str) -> Result<Self, Failure> {
        Ok(match text.to_lowercase().as_str() {
            "hw" | "hardware" => Self::Kind(&[Kind::Hardware]),
            "sw" | "software" => Self::Kind(&[Kind::Software, Kind::Tool]),
            "cache" | "hwcache" => Self::Kind(&[Kind::Cache]),
            "tracepoint" | "tracepoints" => Self::Kind(&[Kind::Tracepoint]),
            "pmu" => Self::Kind(&[Kind::Pmu]),
            "tool" => Self::Kind(&[Kind::Tool]),
            "metric" | "metrics" => Self::Metrics,
            "metricgroup" | "metricgroups" => Self::Groups,
            word if word.contains(['*', '?', '[']) => {
                Self::Glob(GlobBuilder::new(text).case_insensitive(true).build()?.compile_matcher())
            }
            word => Self::Word(word.to_owned()),
        })
    }

    fn matches<'a>(
        &self,
        mut names: impl Iterator<Item = &'a String>,
        mut headings: impl Iterator<Item = &'a String>,
    ) -> bool {
        match self {
            Self::All => true,
            Self::Glob(glob) => names.chain(headings).any(|name| glob.is_match(name)),
            Self::Word(word) => {
                names.any(|name| name.to_lowercase().contains(word))
                    || headings.any(|h| h.to_lowercase() == *word)
            }
            _ => false,
        }
    }

    fn takes_event(&self, event: &Listed) -> bool {
        match self {
            // `cache` is a kind, and also the topic of the model's own cache events.
            Self::Kind(kinds) => {
                kinds.contains(&event.kind)
                    || (*kinds == [Kind::Cache] && event.topic.eq_ignore_ascii_case("cache"))
            }
            _ => self.matches(
                [&event.name].into_iter().chain(&event.alias),
                [&event.topic].into_iter().chain(&event.pmu),
            ),
        }
    }

    fn takes_metric(&self, metric: &MetricDefinition, group: Option<&String>) -> bool {
        matches!(self, Self::Metrics | Self::Groups)
            || self.matches([&metric.name].into_iter().chain(group), [].into_iter())
    }

    /// Reading tracefs is slow, and needs root.
    fn may_take_tracepoints(&self) -> bool {
        !matches!(
            self,
            Self::Metrics
                | Self::Groups
                | Self::Kind([Kind::Hardware | Kind::Software | Kind::Cache | Kind::Pmu | Kind::Tool, ..])
        )
    }
}

struct Listing<'a> {
    events: Vec<Listed>,
    /// By group. A metric is under each of its groups.
    groups: BTreeMap<(String, &'a str), Vec<&'a MetricDefinition>>,
    catalog: &'a Catalog,
    only_group_names: bool,
}

const NO_GROUP: &str = "No_group";

pub fn run(global: &Global, args: &ListArgs) -> Result<(), Failure> {
    let (machine, catalog, formulas) = global.survey(args.cpuid.as_deref())?;
    let encoder = Encoder { machine: &machine, catalog: &catalog };
    let mut filters = args.filter.iter().map(|text| Filter::parse(text)).collect::<Result<Vec<_>, _>>()?;
    filters.extend(args.filter.is_empty().then_some(Filter::All));

    let mut events = encoder.inventory(args.cpuid.is_some());
    if args.cpuid.is_none() && filters.iter().any(Filter::may_take_tracepoints) {
        events.extend(encoder.tracepoint_inventory());
    }
    events.retain(|event| {
        (args.deprecated || !event.deprecated) && filters.iter().any(|f| f.takes_event(event))
    });
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for metric in
        formulas.iter().chain(&catalog.metrics).filter(|metric| args.deprecated || !metric.deprecated)
    {
        for group in metric.groups.iter().map(Some).chain(metric.groups.is_empty().then_some(None)) {
            let name = group.map_or(NO_GROUP, String::as_str);
            if filters.iter().any(|filter| filter.takes_metric(metric, group)) {
                groups.entry((name.to_lowercase(), name)).or_default().push(metric);
            }
        }
    }
    for metrics in groups.values_mut() {
        // Where a name is defined twice, the first is the one that it selects.
        metrics.sort_by_key(|metric| (metric.name.to_lowercase(), metric.pmu.clone(), metric.origin));
        metrics.dedup_by_key(|metric| (metric.name.clone(), metric.pmu.clone()));
    }
    let only_group_names = filters.iter().all(|filter| matches!(filter, Filter::Groups));
    let listing = Listing { events, groups, catalog: &catalog, only_group_names };
    match args.json {
        true => print_json(&listing.json())?,
        false => listing.write(args.verbose)?,
    }
    if listing.events.is_empty() && listing.groups.is_empty() {
        let hint = match filters.first() {
            Some(Filter::Kind([Kind::Tracepoint])) => "tracepoints need tracefs to be mounted and readable",
            _ if args.cpuid.is_none() && machine.core_pmus().next().is_none() => {
                "this machine has no hardware PMU; --cpuid lists another CPU's names"
            }
            _ if catalog.kernel_tables.is_none() => {
                "`pmu-exporter tables import` adds every name that perf knows"
            }
            _ => "try a part of the name, or a glob",
        };
        writeln!(io::stderr(), "Nothing matches; {hint}.")?;
    }
    Ok(())
}

fn title(topic: &str) -> String {
    let mut letters = topic.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn object<const N: usize>(fields: [(&str, Option<&str>); N]) -> Value {
    let given = fields
        .into_iter()
        .filter_map(|(key, text)| Some((key.to_owned(), json!(text.filter(|t| !t.is_empty())?))));
    given.collect::<Map<_, _>>().into()
}

impl Listing<'_> {
    fn write(&self, verbose: bool) -> io::Result<()> {
        let (mut out, palette) = (BufWriter::new(io::stdout().lock()), Palette::of(&io::stdout()));
        let entry = |name: &str, notes: [Option<&str>; 2], brief: &str, long: Option<&str>| {
            let notes: String =
                notes.into_iter().flatten().map(|note| format!("  [{}]", printable(note))).collect();
            let description = long.filter(|_| verbose).unwrap_or(brief);
            let description = if description.is_empty() {
                String::new()
            } else {
                format!("\n{}", wrap(description, "      "))
            };
            format!("  {}{}{description}", printable(name), palette.paint(DIM, notes))
        };
        let mut gap = "";
        for events in self.events.chunk_by(|a, b| a.topic == b.topic) {
            writeln!(
                out,
                "{gap}{}",
                palette.paint(BOLD, format!("{}:", printable(&title(&events[0].topic))))
            )?;
            gap = "\n";
            for event in events {
                let name =
                    [&event.name].into_iter().chain(&event.alias).cloned().collect::<Vec<_>>().join(" OR ");
                let notes = [event.pmu.as_deref(), event.deprecated.then_some("deprecated")];
                writeln!(
                    out,
                    "{}",
                    entry(&name, notes, &event.description, event.long_description.as_deref())
                )?;
                if let Some(encoding) = event.encoding.as_ref().filter(|_| verbose) {
                    writeln!(out, "      {}", palette.paint(DIM, printable(encoding)))?;
                }
            }
        }
        if !self.groups.is_empty() {
            writeln!(out, "{gap}{}", palette.paint(BOLD, "Metric groups:"))?;
        }
        for ((_, group), metrics) in
            self.groups.iter().filter(|((_, group), _)| !self.only_group_names || *group != NO_GROUP)
        {
            let description = self.catalog.group_descriptions.get(*group).map_or("", String::as_str);
            if self.only_group_names {
                writeln!(out, "{}", entry(group, [None; 2], description, None))?;
                continue;
            }
            writeln!(out, "\n{}", palette.paint(BOLD, format!("{}:", printable(group))))?;
            for metric in metrics {
                let notes = [metric.pmu.as_deref(), metric.deprecated.then_some("deprecated")];
                writeln!(
                    out,
                    "{}",
                    entry(&metric.name, notes, &metric.description, metric.long_description.as_deref())
                )?;
                if let Some(formula) = metric.formula.as_ref().ok().filter(|_| verbose) {
                    writeln!(out, "{}", palette.paint(DIM, wrap(formula, "      = ")))?;
                }
            }
        }
        out.flush()
    }

    /// With the keys of `perf list --json`.
    fn json(&self) -> Vec<Value> {
        let events = self.events.iter().map(|event| {
            let kind = match event.kind {
                Kind::Hardware => "Hardware event",
                Kind::Software => "Software event",
                Kind::Tool => "Tool event",
                Kind::Cache => "Hardware cache event",
                Kind::Pmu => "Kernel PMU event",
                Kind::Tracepoint => "Tracepoint event",
            };
            object([
                ("Unit", event.pmu.as_deref()),
                ("Topic", Some(&event.topic)),
                ("EventName", Some(&event.name)),
                ("EventAlias", event.alias.as_deref()),
                ("EventType", Some(kind)),
                ("Deprecated", event.deprecated.then_some("1")),
                ("BriefDescription", Some(&event.description)),
                ("PublicDescription", event.long_description.as_deref()),
                ("Encoding", event.encoding.as_deref()),
            ])
        });
        if self.only_group_names {
            let groups = self.groups.keys().map(|(_, group)| *group).filter(|group| *group != NO_GROUP);
            let description = |group| self.catalog.group_descriptions.get(group).map(String::as_str);
            return groups
                .map(|group| object([("MetricGroup", Some(group)), ("BriefDescription", description(group))]))
                .collect();
        }
        let once: BTreeMap<_, _> =
            self.groups.values().flatten().map(|metric| ((&metric.name, &metric.pmu), metric)).collect();
        let metrics = once.into_values().map(|metric| {
            object([
                ("MetricGroup", Some(&metric.groups.join(";"))),
                ("MetricName", Some(&metric.name)),
                ("MetricExpr", metric.formula.as_deref().ok()),
                ("MetricThreshold", metric.threshold.as_deref()),
                ("ScaleUnit", Some(&format!("{}{}", metric.scale_unit.scale, metric.scale_unit.unit))),
                ("Unit", metric.pmu.as_deref()),
                ("Deprecated", metric.deprecated.then_some("1")),
                ("BriefDescription", Some(&metric.description)),
                ("PublicDescription", metric.long_description.as_deref()),
            ])
        });
        events.chain(metrics).collect()
    }
}
