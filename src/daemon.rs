//! Wires the pipeline to the server, and runs them until a signal.

use std::{io, path::PathBuf};

use tokio::signal::unix::{SignalKind, signal};

use crate::{
    collect::probe::Held,
    config::Config,
    net::{address, server},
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
    #[error("cannot start: {0}; check the limits on threads and descriptors")]
    Start(#[from] io::Error),
}

pub struct Daemon {
    pub environment: Environment,
    pub config_file: Option<PathBuf>,
    pub listen_address: String,
    pub strict: bool,
}

impl Daemon {
    pub fn run(self) -> Result<(), Error> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.serve())
    }

    async fn serve(self) -> Result<(), Error> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hangup = signal(SignalKind::hangup())?;
        let config = Config::load(self.config_file.as_deref()).map_err(prepare::Error::from)?;
        let prepared = self.environment.prepare(&config, &Held::new(), None)?;
        if self.strict {
            prepared.insist()?;
        }
        let listener = tokio::net::TcpListener::from_std(address::bind(&self.listen_address)?)?;
        let launch = Launch::new();
        let pipeline = Pipeline::start(self.environment, config, prepared, launch.wake(), launch.now());
        let sampler = launch.spawn(pipeline, Source { file: self.config_file, strict: self.strict })?;
        tracing::info!("serving http://{}/metrics", listener.local_addr()?);
        let signals = async {
            loop {
                tokio::select! {
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                    _ = hangup.recv() => sampler.reload(),
                }
            }
        };
        server::serve(listener, sampler.clone(), signals).await;
        tracing::info!("stopped");
        Ok(())
    }
}
