//! `stat`: counts once in the terminal, on the same pipeline as `serve`.

pub mod args;
mod print;
mod request;
mod rows;

use std::{
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    process::{Command, ExitCode},
    sync::Arc,
    time::Instant,
};

use self::args::StatArgs;
use super::{Failure, args::Global};
use crate::{
    collect::probe::Held,
    config::{Config, value::Scope},
    pipeline::{Pipeline, prepare::Environment},
    snapshot::missing,
};

pub fn run(global: &Global, args: &StatArgs) -> Result<ExitCode, Failure> {
    let tables = global
        .config
        .as_deref()
        .map(|path| Config::load(Some(path)))
        .transpose()?
        .and_then(|config| config.tables);
    let config = Config { tables, ..request::config(args)? };
    let environment = Environment { options: request::options(args), ..global.environment() };
    let prepared = environment.prepare(&config, &Held::new(), None)?;
    request::refuse_mistakes(&prepared)?;
    if global.strict {
        prepared.insist()?;
    }
    let missing = prepared.missing();

    let epoch = Instant::now();
    let mut pipeline = Pipeline::start(environment, config, prepared, Arc::new(|| {}), epoch.elapsed());
    let started = epoch.elapsed();
    pipeline.read(started);
    pipeline.collector.checkpoint();
    let (program, arguments) = args.command.split_first().ok_or("name a command")?;
    let status = Command::new(program)
        .args(arguments)
        .status()
        .map_err(|cause| format!("cannot run {}: {cause}", program.display()))?;
    pipeline.read(epoch.elapsed());

    let mut out = io::BufWriter::new(io::stderr().lock());
    for subject in pipeline.collector.subjects(Scope::Node) {
        let rows = rows::rows(&pipeline, &subject.parts);
        match args.json_output {
            true => print::json(&mut out, &rows)?,
            false => print::text(&mut out, &rows, pipeline.collector.read_at - started)?,
        }
    }
    for (why, names) in missing::by_cause(&missing).into_iter().filter(|_| !args.json_output) {
        writeln!(out, "Not counted: {}: {}", names.join(", "), why.detail)?;
    }
    out.flush()?;
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}
