//! Wires the pipeline to the server, and runs them until a signal.

use std::{io, path::PathBuf};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::{
    collect::probe::Held,
    config::Config,
    kernel::descriptors::max_connections,
    net::{address, push, routes::Routes, server, web::Web},
    pipeline::{
        Pipeline,
        prepare::{self, Environment},
    },
    sampler::{Launch, Source},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Prepare(#[from] prepare::Error),
    #[error(transparent)]
    Listen(#[from] address::Error),
    #[error("{0}")]
    Credentials(String),
    #[error("cannot start: {0}; check the limits on threads and descriptors")]
    Start(#[from] io::Error),
}

pub struct Daemon {
    pub environment: Environment,
    pub source: Source,
    pub web_config_file: Option<PathBuf>,
    pub listen_address: String,
}

/// Reads every certificate and password that serving and pushing will need.
pub fn load_credentials(config: &Config, web_config_file: Option<PathBuf>) -> Result<Web, Error> {
    config
        .otlp
        .as_ref()
        .map(push::Client::new)
        .transpose()
        .and_then(|_| Web::load(web_config_file))
        .map_err(Error::Credentials)
}

impl Daemon {
    pub fn run(self) -> Result<(), Error> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
        let result = runtime.block_on(self.serve());
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    }

    async fn serve(mut self) -> Result<(), Error> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hangup = signal(SignalKind::hangup())?;
        let config = self.source.load().map_err(prepare::Error::from)?;
        let web = load_credentials(&config, self.web_config_file)?;
        let prepared = self.environment.prepare(&config, &Held::new(), None)?;
        if self.source.strict {
            prepared.insist()?;
        }
        let listener = tokio::net::TcpListener::from_std(address::bind(&self.listen_address)?)?;
        let launch = Launch::new();
        let pipeline = Pipeline::start(self.environment, config, prepared, launch.wake(), launch.now());
        let sampler = launch.spawn(pipeline, self.source)?;
        let scheme = if web.policy().tls.is_some() { "https" } else { "http" };
        tracing::info!("serving {scheme}://{}/metrics", listener.local_addr()?);

        let (running, stopped) = watch::channel(());
        let signals = async {
            loop {
                tokio::select! {
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                    _ = hangup.recv() => sampler.reload(),
                }
            }
            drop(running);
        };
        let stop = || {
            let mut stopped = stopped.clone();
            async move { _ = stopped.changed().await }
        };
        let serving = server::serve(listener, Routes::new(sampler.clone(), web), max_connections(), stop());
        tokio::join!(signals, serving, push::run(sampler.clone(), stop()));
        tracing::info!("stopped");
        Ok(())
    }
}
