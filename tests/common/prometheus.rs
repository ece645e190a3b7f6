//! A real Prometheus, and promtool.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use super::{eventually, scrape::http, text};

pub struct Prometheus {
    child: Child,
    pub address: String,
    _directory: TempDir,
}

pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// promtool's complaints about a scrape, if it has any.
pub fn lint(scrape: &str) -> Result<(), String> {
    let mut command = Command::new("promtool");
    command.args(["check", "metrics"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(scrape.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(text(&output)) }
}

impl Prometheus {
    pub fn scraping(target: &str) -> Self {
        Self::start(&format!(
            "scrape_configs: [{{job_name: pmu, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}]"
        ))
    }

    pub fn start(config: &str) -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), free_address());
        fs::write(directory.path().join("prometheus.yml"), config).unwrap();
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &address,
        ]);
        let child = command.current_dir(directory.path()).stderr(Stdio::null()).spawn().unwrap();
        Self { child, address, _directory: directory }
    }

    /// The first value of a query, once it has one.
    #[track_caller]
    pub fn value(&self, query: &str) -> f64 {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        eventually(query, || {
            let response = http(&self.address, &format!("GET /api/v1/query?query={encoded}"), "").ok()?;
            serde_json::from_slice::<Value>(&response.body).ok()?["data"]["result"][0]["value"][1]
                .as_str()?
                .parse()
                .ok()
        })
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
