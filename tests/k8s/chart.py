"""Lints and renders the chart, and tests the rules. $PMU_EXPORTER_BIN checks each rendered config."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import yaml
from harness import CHART, REPOSITORY, Json, dashboards, output_of, plain_rules, render, rule_list, the


def with_values(name: str) -> list[Json]:
    return render("--values", str(CHART / f"ci/{name}-values.yaml"))


def pod_of(objects: list[Json]) -> Json:
    return dict(the("DaemonSet", objects)["spec"]["template"]["spec"])


def check_every_values_file(scratch: Path) -> None:
    for path in sorted(CHART.glob("ci/*-values.yaml")):
        output_of("helm", "lint", "--strict", str(CHART), "--values", str(path))
        objects = render("--values", str(path))
        (scratch / "config.yaml").write_text(the("ConfigMap", objects)["data"]["config.yaml"])
        command = [os.environ["PMU_EXPORTER_BIN"], "check", "--config", str(scratch / "config.yaml")]
        output_of("env", "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1", *command)
        pod = pod_of(objects)
        (container,) = pod["containers"]
        security = container["securityContext"]
        assert not (security["privileged"] or pod.get("hostPID") or pod["automountServiceAccountToken"]), path
        assert security["readOnlyRootFilesystem"] and security["capabilities"]["drop"] == ["ALL"], path
        assert security["seccompProfile"] == {"type": "RuntimeDefault"}, path
        assert all(mount["readOnly"] for mount in container["volumeMounts"]), path
        assert [mount["name"] for mount in container["volumeMounts"]] == [volume["name"] for volume in pod["volumes"]]
        variables = [variable["name"] for variable in container["env"]]
        assert len(set(variables)) == len(variables), path


def check_opt_ins() -> None:
    assert sorted(item["kind"] for item in with_values("default")) == ["ConfigMap", "DaemonSet"]
    for name, added, host_network in [("default", [], False), ("debian", ["SYS_ADMIN"], True)]:
        pod = pod_of(with_values(name))
        assert pod["containers"][0]["securityContext"]["capabilities"]["add"] == ["PERFMON", "BPF", *added]
        assert pod.get("hostNetwork", False) == host_network


def check_monitoring(scratch: Path) -> None:
    objects = with_values("monitoring")
    data = {name: text for item in objects if item["kind"] == "ConfigMap" for name, text in item["data"].items()}
    boards = [json.loads(text) for name, text in sorted(data.items()) if name.endswith(".json")]
    assert boards == list(dashboards().values())
    spec = the("PrometheusRule", objects)["spec"]
    (scratch / "rules.yaml").write_text(yaml.safe_dump(spec))
    output_of("promtool", "check", "rules", "--lint-fatal", str(scratch / "rules.yaml"))
    rules = {rule.get("alert") or rule["record"]: rule for rule in rule_list(spec)}
    assert len(rules) == len(plain_rules()) - 1 and "PmuFrequencyDrop" not in rules
    assert "> 2 # cpiRatio" in rules["PmuPodSlowerThanSiblings"]["expr"]
    assert rules["PmuStopped"]["annotations"]["runbook_url"] == "https://wiki.example/runbook#pmustopped"


def check_refusals() -> None:
    for setting, says in [
        ("allowSysadmin=true", "allowSysadmin"),
        ("port=70000", "port"),
        ("web.requireClientCertificate=true", "set web.tlsSecret"),
        ("prometheusRule.enabled=true,prometheusRule.thresholds.cpi=2", '"cpi"'),
        ("prometheusRule.enabled=true,prometheusRule.disabled={Nope}", "no alert"),
    ]:
        command = ["helm", "template", str(CHART), "--set", setting]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode and says in done.stderr, (setting, done.stderr)


def check_alerts() -> None:
    tests = Path(__file__).with_name("rules.yaml")
    output_of("promtool", "test", "rules", str(tests))
    cases = [case for test in yaml.safe_load(tests.read_text())["tests"] for case in test["alert_rule_test"]]
    runbook = (REPOSITORY / "docs/runbook.md").read_text()
    for rule in (rule for rule in plain_rules() if "alert" in rule):
        name = rule["alert"]
        assert rule["for"] and rule["labels"]["severity"], name
        assert {bool(case["exp_alerts"]) for case in cases if case["alertname"] == name} == {True, False}, name
        assert f"\n### {name}\n" in runbook, name
    for threshold in re.findall(r"# (\w+)$", "\n".join(rule["expr"] for rule in plain_rules()), re.MULTILINE):
        assert f"`{threshold}`" in runbook, threshold


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        check_every_values_file(Path(directory))
        check_monitoring(Path(directory))
    check_opt_ins()
    check_refusals()
    check_alerts()
    print("ok: the chart and the rules")


if __name__ == "__main__":
    main()
