//! OTLP against the real OpenTelemetry Collector and VictoriaMetrics, which `.ci/rigs otlp` puts on PATH.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

#[path = "../common/mod.rs"]
mod common;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use common::{
    certificates::Authority, cgroups::Sandbox, command, eventually, exporter::Exporter,
    prometheus::free_address, scrape::http,
};
use serde_json::Value;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The last value that the Collector printed for each metric name and cgroup.
fn received(log: &str) -> BTreeMap<(String, String), f64> {
    let (mut values, mut name, mut cgroup) = (BTreeMap::new(), "", "");
    for line in log.lines().map(|line| line.trim_start_matches([' ', '-', '>'])) {
        match line.split_once(": ") {
            Some(("Name", found)) => (name, cgroup) = (found, ""),
            Some(("cgroup", found)) => cgroup = found.trim_start_matches("Str(").trim_end_matches(')'),
            Some(("Value", found)) => {
                _ = values.insert((name.to_owned(), cgroup.to_owned()), found.parse().unwrap_or(f64::NAN))
            }
            _ => {}
        }
    }
    values
}

#[test]
fn the_collector_gets_the_scrapes_values_by_both_protocols_at_fifty_thousand_series() {
    let (sandbox, authority) = (Sandbox::new().unwrap(), Authority::new());
    authority.issue("server").issue("client");
    let [ca, certificate, key, own_certificate, own_key] =
        ["ca.crt", "server.crt", "server.key", "client.crt", "client.key"].map(|f| authority.path(f));
    (0..1000).for_each(|n| sandbox.make(&n.to_string()));
    let formulas: String = (0..49).map(|n| format!("{{name: m{n}, expr: faults + {n}}}, ")).collect();
    for (protocol, scheme, compression) in [
        ("grpc", "http", "none"),
        ("grpc", "https", "gzip"),
        ("http/protobuf", "https", "none"),
        ("http/protobuf", "http", "gzip"),
    ] {
        let address = free_address();
        let tls = if scheme == "https" {
            format!("tls: {{cert_file: {certificate:?}, key_file: {key:?}, client_ca_file: {ca:?}}}")
        } else {
            String::new()
        };
        let config = format!(
            "receivers: {{otlp: {{protocols: {{{}: {{endpoint: '{address}', {tls}}}}}}}}}\nexporters: {{debug: {{verbosity: detailed, sampling_thereafter: 1}}}}\n\
             service: {{pipelines: {{metrics: {{receivers: [otlp], exporters: [debug]}}}}}}",
            &protocol[..4]
        );
        fs::write(authority.path("collector.yaml"), config).unwrap();
        let log = File::create(authority.path("collector.log")).unwrap();
        let _collector = Running(
            Command::new("otelcol")
                .arg("--config")
                .arg(authority.path("collector.yaml"))
                .stderr(log)
                .spawn()
                .unwrap(),
        );
        let tls = format!("{{ca_file: {ca:?}, cert_file: {own_certificate:?}, key_file: {own_key:?}}}");
        let exporter = Exporter::start(
            command(&[]),
            &format!(
                "per: cgroup\nwindow: 1h\nevents: [faults]\nmetrics: [{formulas}]\ncgroups: {{root: {:?}, include: '*'}}\n\
                 otlp: {{endpoint: '{scheme}://{address}', protocol: {protocol}, compression: {compression}, interval: 1h, timeout: 1m, tls: {tls}}}",
                sandbox.root
            ),
        );
        sandbox.run("7", "faults", 100);
        let values = eventually(protocol, || {
            let values = received(&fs::read_to_string(authority.path("collector.log")).ok()?);
            values.keys().any(|(name, _)| name == "pmu.exporter.resident_memory").then_some(values)
        });
        let scrape = exporter.scrape();
        let of_cgroups: Vec<_> = values
            .iter()
            .filter(|((name, _), _)| name.starts_with("pmu.cgroup.m") || name == "pmu.cgroup.faults")
            .collect();
        assert!(
            of_cgroups.len() == 50_000 && values[&("pmu.cgroup.faults".into(), "/7".into())] >= 100.0,
            "{protocol} {}",
            of_cgroups.len()
        );
        for ((name, cgroup), value) in of_cgroups {
            let name = name.replace('.', "_").replace("faults", "faults_total");
            assert_eq!(*value, scrape.get(&format!(r#"{name}{{cgroup="{cgroup}"}}"#)));
        }
    }
}

#[test]
fn victoria_metrics_stores_the_scrapes_names_and_a_removed_cgroup_stops() {
    let (sandbox, address, data) = (Sandbox::new().unwrap(), free_address(), tempfile::tempdir().unwrap());
    let mut victoria = Command::new("victoria-metrics");
    victoria
        .arg(format!("-httpListenAddr={address}"))
        .arg(format!("-storageDataPath={}", data.path().display()));
    let _victoria =
        Running(victoria.arg("-opentelemetry.usePrometheusNaming").stderr(Stdio::null()).spawn().unwrap());
    ["stays", "goes"].iter().for_each(|name| sandbox.make(name));
    let units = ["100%", "1ms", "1MB", "1MB/s", "1GHz", "1Joules", "1Watts", "1things"];
    let formulas: String = units
        .iter()
        .enumerate()
        .map(|(n, unit)| format!("{{name: m{n}, expr: 1, unit: {unit}, threshold: 1}}, "))
        .collect();
    let exporter = Exporter::start(
        command(&[]),
        &format!(
            "per: [cpu, cgroup]\nevents: [cs, cpu-clock, nope]\nmetrics: [{formulas} {{name: bytes_read, expr: 1, unit: 1MB/s}}]\n\
             cgroups: {{root: {:?}, include: '*'}}\notlp: {{endpoint: 'http://{address}/opentelemetry', interval: 500ms}}",
            sandbox.root
        ),
    );
    let stored = || -> Option<Vec<Value>> {
        http(&address, "GET /internal/force_flush", "").ok()?;
        let body = http(&address, "GET /api/v1/export?match=%7B__name__=~%22pmu.*%22%7D", "").ok()?.body;
        String::from_utf8(body).ok()?.lines().map(|line| serde_json::from_str(line).ok()).collect()
    };
    let expected: BTreeSet<_> =
        exporter.scrape().series.keys().map(|name| name.split('{').next().unwrap().to_owned()).collect();
    let names = |series: Vec<Value>| {
        series
            .iter()
            .map(|one| one["metric"]["__name__"].as_str().unwrap().to_owned())
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(
        eventually("the series", || Some(names(stored()?)).filter(|names| names.len() >= expected.len())),
        expected
    );

    sandbox.remove("goes");
    eventually("one to stop while the other goes on", || {
        let series = stored()?;
        let last = |cgroup: &str| {
            series
                .iter()
                .filter(|one| one["metric"]["cgroup"] == cgroup)
                .filter_map(|one| one["timestamps"].as_array()?.last()?.as_u64())
                .max()
        };
        (last("/stays")? > last("/goes")? + 3000).then_some(())
    });
}
