//! The one thread that owns the counters, and its clock.

use std::{
    collections::HashSet,
    io,
    path::PathBuf,
    sync::{
        Arc, Weak,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use crate::{
    config::Config,
    pipeline::{Pipeline, Wake},
    plan::skipped::Reason,
    snapshot::{Snapshot, missing},
};

/// Requests closer together than this share one reading.
const SHARING: Duration = Duration::from_millis(250);

const TICK: Duration = Duration::from_secs(2);

enum Message {
    Snapshot(oneshot::Sender<Arc<Snapshot>>),
    News,
    Reload,
}

/// How other threads reach the sampler.
#[derive(Clone)]
pub struct Handle {
    sender: mpsc::Sender<Message>,
    alive: Weak<()>,
}

/// The channel and the clock, which exist before the pipeline does.
pub struct Launch {
    sender: mpsc::Sender<Message>,
    receiver: mpsc::Receiver<Message>,
    epoch: Instant,
}

/// Where the config comes from, for reloading it.
pub struct Source {
    pub file: Option<PathBuf>,
    pub strict: bool,
}

struct Sampler {
    source: Source,
    pipeline: Pipeline,
    epoch: Instant,
    shared: Option<(Duration, Arc<Snapshot>)>,
    next_checkpoint: Duration,
    logged: HashSet<(String, Reason)>,
}

impl Handle {
    /// A fresh snapshot; `None` if the sampler is gone.
    pub async fn snapshot(&self) -> Option<Arc<Snapshot>> {
        let (reply, answer) = oneshot::channel();
        self.sender.send(Message::Snapshot(reply)).ok()?;
        answer.await.ok()
    }

    pub fn reload(&self) {
        let _ = self.sender.send(Message::Reload);
    }

    pub fn is_alive(&self) -> bool {
        self.alive.strong_count() > 0
    }
}

impl Launch {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver, epoch: Instant::now() }
    }

    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub fn wake(&self) -> Wake {
        let sender = self.sender.clone();
        Arc::new(move || _ = sender.send(Message::News))
    }

    /// The thread runs until the process ends.
    pub fn spawn(self, pipeline: Pipeline, source: Source) -> io::Result<Handle> {
        let alive = Arc::new(());
        let handle = Handle { sender: self.sender, alive: Arc::downgrade(&alive) };
        let next_checkpoint = pipeline.collector.read_at + pipeline.config.window / 2;
        let mut sampler = Sampler {
            source,
            pipeline,
            epoch: self.epoch,
            shared: None,
            next_checkpoint,
            logged: HashSet::new(),
        };
        sampler.pipeline.read(sampler.now());
        sampler.log_missing(&sampler.pipeline.snapshot());
        thread::Builder::new().name("sampler".into()).spawn(move || {
            let _alive = alive;
            sampler.run(&self.receiver);
        })?;
        Ok(handle)
    }
}

impl Sampler {
    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn run(&mut self, messages: &mpsc::Receiver<Message>) {
        let mut next_tick = self.now() + TICK;
        loop {
            let duty_change = self
                .pipeline
                .collector
                .setup
                .duty_cycle
                .map(|cycle| cycle.next_change(self.pipeline.collector.read_at));
            let due = self.next_checkpoint.min(next_tick).min(duty_change.unwrap_or(next_tick));
            match messages.recv_timeout(due.saturating_sub(self.now())) {
                Ok(Message::Snapshot(reply)) => {
                    let _ = reply.send(self.snapshot());
                    self.pipeline.feed_the_starved(self.now());
                }
                Ok(Message::News) => self.pipeline.take_news(self.now()),
                Ok(Message::Reload) => self.reload(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if duty_change.is_some_and(|due| self.now() >= due) {
                self.pipeline.read(self.now());
            }
            // A tick that is nearly due shares this wake-up.
            if self.now() + TICK / 4 >= next_tick {
                self.pipeline.tick(self.now());
                next_tick = self.now() + TICK;
            }
            // Only the timer moves the window, so that readers do not affect each other.
            if self.now() >= self.next_checkpoint {
                self.pipeline.read(self.now());
                self.pipeline.collector.checkpoint();
                self.next_checkpoint = self.pipeline.collector.read_at + self.pipeline.config.window / 2;
            }
        }
    }

    fn reload(&mut self) {
        let config = Config::load(self.source.file.as_deref()).map_err(Into::into);
        let result = config.and_then(|config| self.pipeline.reload(config, self.source.strict, self.now()));
        let health = &mut self.pipeline.health;
        health.last_reload_failed = result.is_err();
        *(if result.is_ok() { &mut health.reloads } else { &mut health.failed_reloads }) += 1;
        match result {
            Ok(()) => tracing::info!("reloaded the config"),
            Err(error) => tracing::error!("keeping the old config: {error}"),
        }
    }

    fn snapshot(&mut self) -> Arc<Snapshot> {
        let now = self.now();
        if let Some((_, snapshot)) = self.shared.as_ref().filter(|(taken, _)| now - *taken < SHARING) {
            return snapshot.clone();
        }
        self.shared = None;
        self.pipeline.read(now);
        let snapshot = Arc::new(self.pipeline.snapshot());
        self.log_missing(&snapshot);
        self.shared = Some((now, snapshot.clone()));
        snapshot
    }

    fn log_missing(&mut self, snapshot: &Snapshot) {
        let news: Vec<_> = snapshot
            .missing
            .iter()
            .filter(|m| !self.logged.contains(&(m.asked.name.clone(), m.why.reason)))
            .collect();
        self.logged.extend(news.iter().map(|m| (m.asked.name.clone(), m.why.reason)));
        for (why, names) in missing::by_cause(news) {
            tracing::warn!(reason = why.reason.label(), "not counting {}: {}", names.join(", "), why.detail);
        }
    }
}
