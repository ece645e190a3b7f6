//! `perf stat`'s flags.

use std::ffi::OsString;

use clap::{Args, ValueHint};

#[derive(Debug, Args)]
pub struct StatArgs {
    /// Events to count, in perf's syntax
    #[arg(short, long, value_name = "EVENTS")]
    pub event: Vec<String>,
    /// Metrics or metric groups to compute
    #[arg(short = 'M', long, value_name = "METRICS")]
    pub metrics: Vec<String>,
    /// Count on every CPU
    #[arg(short, long, required = true)]
    pub all_cpus: bool,
    /// Print a JSON object for each row
    #[arg(short, long)]
    pub json_output: bool,
    /// Count each event of a metric by itself
    #[arg(long)]
    pub metric_no_group: bool,
    /// Share no counter between metrics
    #[arg(long)]
    pub metric_no_merge: bool,
    /// Do not count the events that only thresholds need
    #[arg(long)]
    pub metric_no_threshold: bool,
    /// Count for as long as this runs
    #[arg(trailing_var_arg = true, required = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}
