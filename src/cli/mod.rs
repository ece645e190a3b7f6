//! The commands.

mod args;
mod check;
mod doctor;
mod stat;
mod tables;

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use tracing::Level;

use self::args::{Cli, Command, Global, LogFormat, LogLevel, Tables};
use crate::{
    catalog::installed, daemon::Daemon, kernel::descriptors::Descriptors, machine::files::Roots,
    pipeline::prepare::Environment, plan::Options, sampler::Source,
};

type Failure = Box<dyn std::error::Error>;

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    start_logging(&global);
    match run(command.unwrap_or(Command::Serve), global) {
        Ok(status) => status,
        // The reader has seen enough, as `head` does.
        Err(failure)
            if failure.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            let _ = writeln!(io::stderr(), "error: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, global: Global) -> Result<ExitCode, Failure> {
    match command {
        Command::Serve => {
            let environment = global.environment();
            Daemon {
                environment,
                source: Source::new(global.config, global.strict),
                web_config_file: global.web_config_file,
                listen_address: global.listen_address,
            }
            .run()?;
        }
        Command::Check(output) => check::run(&global, output.json)?,
        Command::Doctor(output) => doctor::run(&global, output.json)?,
        Command::Stat(args) => return stat::run(&global, &args),
        Command::Tables(Tables::Import { source }) => tables::import(&global, &source)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Global {
    fn environment(&self) -> Environment {
        let from_variable =
            || env::var_os("PMU_EXPORTER_TABLES").filter(|path| !path.is_empty()).map(Into::into);
        Environment {
            roots: Roots::from_environment(),
            descriptors: Descriptors::of_this_process(),
            tables: self.tables.clone().or_else(from_variable),
            installed_tables: installed::find(),
            options: Options::default(),
        }
    }
}

fn start_logging(global: &Global) {
    let level = match global.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let logger = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    match global.log_format {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}
