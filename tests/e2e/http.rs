use std::io::Read;

use flate2::read::GzDecoder;

use crate::common::{
    command,
    exporter::Exporter,
    have_tool,
    prometheus::{Prometheus, lint},
    scrape::{Scrape, http},
    text,
};

const AWKWARD: &str = r#"metrics: [{name: m, expr: 7, description: "a \"quote\",\na line and a \\"}]"#;

#[test]
fn routes_answer_and_sigterm_stops_cleanly() {
    let mut exporter = Exporter::start(command(&[]), "");
    for (request, status) in [
        ("GET /-/healthy", 200),
        ("HEAD /-/ready", 200),
        ("GET /", 200),
        ("GET /nope", 404),
        ("POST /metrics", 405),
    ] {
        assert_eq!(http(&exporter.address, request, "").unwrap().status, status, "{request}");
    }
    assert!(exporter.scrape().has("pmu_node_cpus_busy"));
    let second = command(&[]).args(["--web.listen-address", &exporter.address]).output().unwrap();
    assert!(!second.status.success() && text(&second).contains("cannot listen on"));
    assert!(exporter.stop().success());
}

#[test]
fn the_format_and_compression_follow_the_request() {
    let exporter = Exporter::start(command(&[]), AWKWARD);
    let plain = http(&exporter.address, "GET /metrics", "").unwrap();
    assert!(plain.head.contains("text/plain; version=0.0.4") && !plain.head.contains("gzip"));
    assert!(Scrape::parse(plain.body).text.contains(r#"# HELP pmu_node_m a "quote", a line and a \\ "#));

    let open = http(
        &exporter.address,
        "GET /metrics",
        "Accept: application/openmetrics-text\r\nAccept-Encoding: gzip\r\n",
    )
    .unwrap();
    assert!(
        open.head.contains("application/openmetrics-text; version=1.0.0")
            && open.head.contains("content-encoding: gzip")
    );
    let mut body = String::new();
    GzDecoder::new(&open.body[..]).read_to_string(&mut body).unwrap();
    assert!(
        body.contains(r#"# HELP pmu_node_m a \"quote\", a line and a \\ "#) && body.ends_with("# EOF\n"),
        "{body}"
    );
}

#[test]
fn promtool_finds_nothing_in_the_default_config() {
    if have_tool("promtool") {
        assert_eq!(lint(&Exporter::start(command(&[]), "").scrape().text), Ok(()));
    }
}

#[test]
fn a_real_prometheus_scrapes_it() {
    if have_tool("prometheus") {
        let exporter = Exporter::start(command(&[]), AWKWARD);
        let prometheus = Prometheus::scraping(&exporter.address);
        assert_eq!([prometheus.value("up"), prometheus.value("pmu_node_m")], [1.0, 7.0]);
    }
}
