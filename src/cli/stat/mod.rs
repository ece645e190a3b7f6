//! `stat`: counts once in the terminal, on the same pipeline as `serve`.

pub mod args;
mod cgroups;
mod choice;
mod print;
mod repeat;
mod request;
mod rows;
mod session;
mod sheet;
mod target;
mod watch;

use std::{
    collections::HashMap,
    ffi::OsString,
    io::{self, Write},
    process::{Command, ExitCode},
    sync::Arc,
    time::Instant,
};

use rustix::process::{Resource, getrlimit};

use self::{
    args::StatArgs,
    print::{Printer, Summary},
    repeat::Runs,
    request::Request,
    session::{NotRun, Session},
    sheet::View,
    target::{Split, Target},
    watch::Watch,
};
use super::{Failure, args::Global};
use crate::pipeline::Pipeline;

pub fn run(global: &Global, args: &StatArgs) -> Result<ExitCode, Failure> {
    if args.timing.table && args.timing.repeat < 2 {
        return Err("--table lists several runs; add -r".into());
    }
    match repeat(&mut open(global, args)?) {
        Ok(status) => Ok(ExitCode::from(status as u8)),
        Err(failure) => {
            let not_run = failure.downcast::<NotRun>()?;
            writeln!(io::stderr(), "error: {not_run}")?;
            Ok(ExitCode::from(not_run.status()))
        }
    }
}

fn open<'a>(global: &Global, args: &'a StatArgs) -> Result<Session<'a>, Failure> {
    // Both come first: counters raise the limit, and take the free descriptors.
    let (open_files, inherited) = (getrlimit(Resource::Nofile), print::sink::inherited(&args.output)?);
    let Request { environment, config, prepared, target, sections, optional } = Request::new(global, args)?;
    let sink = print::sink::open(args, inherited)?;
    let mut printer = Printer::new(args, sink, target.title(args), &prepared, &optional);
    printer.plan(&prepared)?;

    let epoch = Instant::now();
    let pipeline = Pipeline::start(environment, config, prepared, Arc::new(|| {}), epoch.elapsed());
    let counted = &pipeline.collector.cgroups.counted;
    if let Some(section) =
        sections.iter().find(|s| s.path.as_ref().is_some_and(|path| !counted.contains_key(path)))
        && !pipeline.plan.outputs.is_empty()
    {
        let fix = "raise `ulimit -n`, or add --bpf-counters";
        return Err(format!(
            "cannot count the cgroup `{}`: it is gone, or descriptors ran out; {fix}",
            section.name
        )
        .into());
    }
    let view = View {
        split: Split::of(args),
        sections,
        optional,
        thread_names: HashMap::new(),
        hides_zeros: target == Target::EveryThread,
        hides_all: args.choice.null && args.choice.event.is_empty() && pipeline.plan.counters.is_empty(),
    };
    let mut session =
        Session { args, target, pipeline, view, printer, watch: Watch::new(open_files)?, epoch };
    session.attach()?;
    Ok(session)
}

fn hook(flag: &str, script: Option<&OsString>) -> Result<(), Failure> {
    let Some(script) = script else { return Ok(()) };
    match Command::new("sh").arg("-c").arg(script).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("the command of {flag} failed with {status}").into()),
        Err(cause) => Err(format!("{flag} needs `sh`: {cause}").into()),
    }
}

/// Returns the status of the last run.
fn repeat(session: &mut Session) -> Result<i32, Failure> {
    let timing = &session.args.timing;
    let (mut runs, mut times) = (Runs::default(), Vec::new());
    loop {
        hook("--pre", timing.pre.as_ref())?;
        let run = session.run()?;
        runs.add(&session.view, &session.pipeline);
        times.push(run.elapsed);
        let after = hook("--post", timing.post.as_ref());
        let interrupted_by = session.watch.interrupted_by;
        let is_last = interrupted_by.is_some() || after.is_err() || times.len() == timing.repeat as usize;
        if is_last || timing.repeat == 0 {
            if timing.interval_print.is_none() {
                let exit = run.exit.filter(|_| session.target == Target::Command);
                let blocks = runs.blocks(&session.view, &session.pipeline, timing.repeat > 1);
                session.printer.summary(&session.view, &blocks, &Summary { times: &times, exit })?;
            }
            (runs, times) = Default::default();
        }
        if is_last {
            session.printer.notes()?;
            return after.map(|()| run.status().or(interrupted_by.map(|signal| 128 + signal)).unwrap_or(0));
        }
    }
}
