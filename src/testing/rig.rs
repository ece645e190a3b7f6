//! The whole pipeline on a fixture machine, with a clock that the test moves.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use super::{
    Tree,
    fake::{Fake, State},
};
use crate::{
    collect::probe::Held,
    config::{Config, document::Document},
    export::prometheus::{Format, encode},
    kernel::descriptors::Descriptors,
    pipeline::{
        Pipeline,
        prepare::{Environment, Error, Prepared},
    },
    plan::Options,
};

pub struct Rig {
    pub pipeline: Pipeline,
    pub tree: Tree,
    fake: Arc<Fake>,
    pub now: Duration,
}

#[derive(Debug)]
pub struct Scrape {
    pub text: String,
    pub series: BTreeMap<String, f64>,
}

pub fn config(yaml: &str) -> Config {
    Config::parse(Document::new("test.yaml", yaml)).unwrap_or_else(|error| panic!("{error}"))
}

fn environment(tree: &Tree, fake: Arc<Fake>, budget: usize) -> Environment {
    let tables = Some(tree.path("tables")).filter(|path| path.exists());
    Environment {
        roots: tree.roots(),
        descriptors: Descriptors::new(fake, budget),
        tables,
        installed_tables: None,
        options: Options::default(),
    }
}

pub fn prepare(tree: &Tree, yaml: &str) -> Result<Prepared, Error> {
    environment(tree, Arc::new(Fake::new()), 100_000).prepare(&config(yaml), &Held::new(), None)
}

/// Every CPU is idle for half of the time.
fn write_proc_stat(tree: &Tree, now: Duration) {
    let (half, quarter) = (now.as_millis() / 20, now.as_millis() / 40);
    tree.write(
        "proc/stat",
        &(0..16).map(|cpu| format!("cpu{cpu} {quarter} 0 {quarter} {half} 0\n")).collect::<String>(),
    );
}

impl Rig {
    pub fn start(tree: Tree, yaml: &str) -> Self {
        Self::start_with(tree, yaml, 100_000, |_| {})
    }

    pub fn start_with(tree: Tree, yaml: &str, budget: usize, set_up: impl FnOnce(&mut State)) -> Self {
        let fake = Arc::new(Fake::new());
        set_up(&mut fake.state());
        write_proc_stat(&tree, Duration::ZERO);
        let (environment, config) = (environment(&tree, fake.clone(), budget), config(yaml));
        let prepared = environment.prepare(&config, &Held::new(), None).unwrap();
        let pipeline = Pipeline::start(environment, config, prepared, Arc::new(|| {}), Duration::ZERO);
        Self { pipeline, tree, fake, now: Duration::ZERO }
    }

    pub fn kernel(&self) -> MutexGuard<'_, State> {
        self.fake.state()
    }

    pub fn wait(&mut self, seconds: u64) {
        self.kernel().advance(seconds * 1000);
        self.now += Duration::from_secs(seconds);
        write_proc_stat(&self.tree, self.now);
    }

    /// Lets time pass, and then scrapes.
    pub fn after(&mut self, seconds: u64) -> Scrape {
        self.wait(seconds);
        self.pipeline.read(self.now);
        let text = encode(&Arc::new(self.pipeline.snapshot()), Format::Text).unwrap();
        let mut series = BTreeMap::new();
        for (name, value) in
            text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap())
        {
            let value: f64 = value.parse().unwrap();
            assert!(value.is_finite() && series.insert(name.to_owned(), value).is_none(), "{name}");
        }
        Scrape { text, series }
    }

    pub fn make_cgroup(&self, name: &str) {
        fs::create_dir_all(self.tree.path("cgroup").join(name)).unwrap();
    }

    pub fn remove_cgroup(&self, name: &str) {
        fs::remove_dir_all(self.tree.path("cgroup").join(name)).unwrap();
    }

    /// Waits for the watcher's thread, which runs in real time.
    pub fn until(&mut self, done: impl Fn(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !done(self) {
            assert!(Instant::now() < deadline, "{}", self.after(0).text);
            std::thread::sleep(Duration::from_millis(5));
            self.pipeline.take_news(self.now);
        }
    }

    pub fn until_watching(&mut self, cgroups: usize) {
        self.until(|rig| rig.pipeline.collector.cgroups.counted.len() == cgroups);
    }
}

impl Scrape {
    #[track_caller]
    pub fn is(&self, name: &str, expected: f64) -> &Self {
        let found = self.series.get(name).unwrap_or_else(|| panic!("no {name} in\n{}", self.text));
        assert!((found - expected).abs() <= expected.abs() * 1e-9, "{name} is {found}, not {expected}");
        self
    }

    /// No series has `part` in its name or labels.
    #[track_caller]
    pub fn lacks(&self, part: &str) -> &Self {
        assert!(!self.series.keys().any(|name| name.contains(part)), "{part} is in\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn unavailable(&self, name: &str, scope: &str, reason: &str) -> &Self {
        self.is(
            &format!(r#"pmu_exporter_unavailable{{name="{name}",scope="{scope}",reason="{reason}"}}"#),
            1.0,
        )
    }
}
