//! Rows as text or as JSON lines.

use std::{
    io::{self, Write},
    time::Duration,
};

use serde_json::json;

use super::rows::{Metric, Row, Value};

impl Value {
    fn text(self, number: impl Fn(f64) -> String) -> String {
        match self {
            Self::Counted(value) => number(value),
            Self::NotCounted => "<not counted>".into(),
            Self::NotSupported => "<not supported>".into(),
        }
    }
}

impl Metric {
    fn unit_and_name(&self) -> String {
        format!("{}  {}", self.unit, self.name).trim_start().to_owned()
    }
}

/// At least perf's six decimals, and more where those would lose digits.
fn precise(value: f64) -> String {
    Some(format!("{value:.6}")).filter(|text| text.parse() == Ok(value)).unwrap_or_else(|| value.to_string())
}

pub fn json(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    for Row { count, metric } in rows {
        let mut fields = Vec::new();
        if let Some(count) = count {
            fields.extend([
                ("counter-value", json!(count.value.text(precise))),
                ("unit", json!(count.unit)),
                ("event", json!(count.event)),
                ("event-runtime", json!(count.running as u64)),
                ("pcnt-running", json!((count.coverage * 1e4).round() / 100.0)),
            ]);
        }
        if let Some(metric) = metric {
            fields.push(("metric-value", json!(metric.value.map_or("nan".into(), precise))));
            fields.push(("metric-unit", json!(metric.unit_and_name())));
            fields.extend(
                metric
                    .exceeded
                    .map(|exceeded| ("metric-threshold", json!(if exceeded { "bad" } else { "good" }))),
            );
        }
        let fields: Vec<_> = fields.iter().map(|(key, value)| format!("\"{key}\" : {value}")).collect();
        writeln!(out, "{{{}}}", fields.join(", "))?;
    }
    Ok(())
}

pub fn text(out: &mut impl Write, rows: &[Row], elapsed: Duration) -> io::Result<()> {
    writeln!(out, "\n Performance counter stats for 'system wide':\n")?;
    for Row { count, metric } in rows {
        let number = |value: f64| format!("{value:.*}", if value.fract() == 0.0 { 0 } else { 2 });
        let left = count.as_ref().map(|c| format!("{:>18} {:<4} {}", c.value.text(number), c.unit, c.event));
        let right =
            metric.as_ref().map(|m| format!("# {:>8.2} {}", m.value.unwrap_or(f64::NAN), m.unit_and_name()));
        let share = count
            .as_ref()
            .filter(|count| count.coverage < 1.0)
            .map(|count| format!("({:.2}%)", count.coverage * 100.0));
        let line = format!(
            "{:<56} {:<44} {}",
            left.unwrap_or_default(),
            right.unwrap_or_default(),
            share.unwrap_or_default()
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    writeln!(out, "\n{:>18.9} seconds time elapsed\n", elapsed.as_secs_f64())
}
