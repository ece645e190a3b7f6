use std::{fs, process::Command};

use crate::{
    check::run,
    common::{
        certificates::Authority, command, eventually, exporter::Exporter, have_tool, prometheus::Prometheus,
        scrape::http, text,
    },
};

fn start(authority: &Authority) -> Exporter {
    let hash = bcrypt::hash("hunter2", 4).unwrap();
    let tls = "{cert_file: server.crt, key_file: server.key, client_ca_file: ca.crt, client_auth_type: RequireAndVerifyClientCert, client_allowed_sans: [scraper]}";
    let web = format!(
        "tls_server_config: {tls}\nbasic_auth_users:\n  Alice: {hash}\nhttp_server_config: {{headers: {{X-Frame-Options: deny}}}}"
    );
    authority.issue("server").issue("scraper").issue("stranger");
    fs::write(authority.path("web.yaml"), web).unwrap();
    let mut command = command(&[]);
    command.arg("--web.config.file").arg(authority.path("web.yaml"));
    Exporter::start(command, "metrics: [{name: m, expr: 7}]")
}

/// The response with its headers; empty if TLS failed.
fn curl(
    exporter: &Exporter,
    path: &str,
    trusting: &Authority,
    client: Option<(&Authority, &str)>,
    user: &str,
) -> String {
    let mut curl = Command::new("curl");
    curl.args([
        "-si",
        "--noproxy",
        "*",
        "-u",
        user,
        &format!("https://{}{path}", exporter.address),
        "--cacert",
    ])
    .arg(trusting.path("ca.crt"));
    if let Some((issuer, name)) = client {
        curl.arg("--cert")
            .arg(issuer.path(&format!("{name}.crt")))
            .arg("--key")
            .arg(issuer.path(&format!("{name}.key")));
    }
    text(&curl.output().unwrap())
}

#[test]
fn a_wrong_password_or_certificate_gets_nothing_but_probes_pass() {
    if !have_tool("openssl") || !have_tool("curl") {
        return;
    }
    let (ours, other) = (Authority::new(), Authority::new());
    let exporter = start(&ours);
    other.issue("scraper").issue("server");
    let good = Some((&ours, "scraper"));
    let served = curl(&exporter, "/metrics", &ours, good, "Alice:hunter2");
    assert!(served.contains("pmu_node_m 7") && served.contains("x-frame-options: deny"), "{served}");
    for (client, user, status) in [
        (good, "Alice:wrong", "HTTP/1.1 401"),
        (good, "alice:hunter2", "HTTP/1.1 401"),
        (None, "Alice:hunter2", "HTTP/1.1 403"),
        (Some((&ours, "stranger")), "Alice:hunter2", "HTTP/1.1 403"),
        (Some((&other, "scraper")), "Alice:hunter2", ""),
    ] {
        for path in ["/metrics", "/"] {
            let answer = curl(&exporter, path, &ours, client, user);
            assert!(
                answer.starts_with(status) && !answer.contains("pmu_") && !answer.contains("<h1>"),
                "{user}: {answer}"
            );
        }
    }
    assert!(curl(&exporter, "/-/healthy", &ours, None, ":").starts_with("HTTP/1.1 200"));
    assert_eq!(
        ["GET /-/ready", "GET /metrics"].map(|request| http(&exporter.address, request, "").unwrap().status),
        [200, 400]
    );

    for file in ["server.crt", "server.key"] {
        fs::copy(other.path(file), ours.path(file)).unwrap();
    }
    eventually("the renewed certificate", || {
        curl(&exporter, "/metrics", &other, good, "Alice:hunter2").contains("pmu_node_m").then_some(())
    });
    fs::write(ours.path("web.yaml"), "").unwrap();
    eventually("the refusal", || {
        (http(&exporter.address, "GET /metrics", "").unwrap().status == 400
            && exporter.log().contains("neither TLS"))
        .then_some(())
    });
    assert!(!exporter.log().contains("hunter2") && !exporter.log().contains("$2"));
}

#[test]
fn prometheus_scrapes_over_mutual_tls_with_a_password() {
    if have_tool("openssl") && have_tool("prometheus") {
        let authority = Authority::new();
        let exporter = start(&authority);
        let [ca, certificate, key] =
            ["ca.crt", "scraper.crt", "scraper.key"].map(|file| authority.path(file));
        let prometheus = Prometheus::start(&format!(
            "scrape_configs: [{{job_name: pmu, scrape_interval: 1s, scheme: https, basic_auth: {{username: Alice, password: hunter2}}, \
             tls_config: {{ca_file: {ca:?}, cert_file: {certificate:?}, key_file: {key:?}}}, static_configs: [{{targets: ['{}']}}]}}]",
            exporter.address
        ));
        assert_eq!(prometheus.value("pmu_node_m"), 7.0);
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (web, says) in [
        ("tls_server_config:\n  cipher_suites: [x]", "unknown key `cipher_suites`"),
        ("rate_limit: {burst: 1}", "unknown key `rate_limit`"),
        ("tls_server_config: {client_auth_type: RequestClientCert}", "unknown value `requestclientcert`"),
        ("basic_auth_users: {bob: hunter2}", "`bob` is not a bcrypt hash"),
    ] {
        fs::write(&file, web).unwrap();
        let (passed, printed) =
            run(&["check", "--web.config.file", file.path().to_str().unwrap()], "events: [duration_time]");
        assert!(!passed && printed.contains(says) && !printed.contains("hunter2"), "{printed}");
    }
}
