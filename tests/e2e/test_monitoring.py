"""The alert rules and the dashboard, against promtool and against what the real binary serves."""

import http.server
import json
import re
import subprocess
import threading
from collections import defaultdict

import pytest
import yaml
from harness import LOCAL, QUICK, ROOT, UNGUARDED, Provider, run, until
from kube import free_ports

RULES = ROOT / "deploy/helm/bigfleet-ovh/files/alerts.yaml"
RULE_TESTS = ROOT / "deploy/monitoring/alerts_test.yaml"
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
ALERTS = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]

METRIC = r"bigfleet_ovh_\w+"
ADDED_BY_PROMETHEUS = {"namespace", "job"}
# Only a bug or a failing Redis gives these. The names are gRPC's own.
UNSTAGED_CODES = {"Internal", "Unavailable", "DeadlineExceeded"}


class ThrottlingCloud(http.server.BaseHTTPRequestHandler):
    """Enough OpenStack to start against. It answers each launch with 429, which neither the fake nor the lab does."""

    def do_GET(self):
        root, path = f"http://127.0.0.1:{self.server.server_port}", self.path.split("?")[0].rstrip("/")
        version = {"id": path[1:], "status": "CURRENT", "links": [{"rel": "self", "href": root + path}]}
        self.answer(200, {
            "version": {**version, "min_version": "2.1", "version": "2.72"},
            "flavors": [{"id": "1", "name": "b2-7", "vcpus": 2, "ram": 7000, "disk": 50}],
            "images": [{"id": "2", "name": "base", "status": "active"}],
            "networks": [{"id": "3", "name": "Ext-Net"}],
            "security_groups": [{"id": "4", "name": "default", "security_group_rules": []}],
            "keypair": {"public_key": self.server.public_key},
            "limits": {"absolute": {}},
            "servers": [],
        })

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/auth/tokens"):
            return self.answer(429, {})
        root = f"http://127.0.0.1:{self.server.server_port}"
        catalog = [{"type": kind, "endpoints": [{"interface": "public", "region": "GRA11", "url": root + path}]}
                   for kind, path in {"compute": "/v2.1", "image": "/v2", "network": "/v2.0"}.items()]
        self.answer(201, {"token": {"catalog": catalog}})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("X-Subject-Token", "a-token")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def scrape(provider):
    with LOCAL.open(f"http://{provider.metrics_addr}/metrics") as reply:
        return reply.read().decode()


def after_a_failed_join_and_a_stale_token(folder):
    provider = Provider(folder, [*QUICK, "--max-spend=100"])
    try:
        machine = provider.wait_until_serving().free_slots()[0]
        provider.shard("create", machine, "--wait", "--shard-id=a", "--epoch=2")
        assert "FailedPrecondition" in run("delete", machine, "--shard-id=a", "--addr", provider.addr).stderr
        provider.shard("configure", machine, "--cluster=fault-error")
        provider.reaches(machine, "FAILED")
        until("the first costs", lambda: "bigfleet_ovh_cost_this_month_usd{" in scrape(provider), 30)
        return scrape(provider)
    finally:
        provider.stop()


def after_a_shard_bought_a_machine(folder):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    provider = Provider(folder, [*QUICK, f"--shard=a={address}"])
    try:
        provider.wait_until_serving().addr = address
        provider.shard("create", until("a free slot", provider.free_slots)[0], "--wait", "--shard-id=a")
        wanted = ("bigfleet_ovh_shard_machines{", "bigfleet_ovh_shard_last_list_timestamp_seconds{")
        until("the shard's metrics", lambda: all(name in scrape(provider) for name in wanted), 30)
        return scrape(provider)
    finally:
        provider.stop()


def after_a_throttled_launch(folder):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    (folder / "offerings.json").write_text('[{"flavor": "b2-7", "count": 1}]')
    flags = ["--region=GRA11", "--image=base", "--key-name=key", f"--ssh-key={folder}/key",
             f"--offerings={folder}/offerings.json", *UNGUARDED]
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ThrottlingCloud) as cloud:
        cloud.public_key = (folder / "key.pub").read_text()
        threading.Thread(target=cloud.serve_forever, args=[0.05], daemon=True).start()
        provider = Provider(folder, [*QUICK, *flags], {
            "OS_AUTH_URL": f"http://127.0.0.1:{cloud.server_port}/v3",
            "OS_APPLICATION_CREDENTIAL_ID": "an-id", "OS_APPLICATION_CREDENTIAL_SECRET": "a-secret"})
        try:
            provider.wait_until_serving().shard("create", provider.free_slots()[0])
            until("a retry", lambda: 'code="rate-limited"' in scrape(provider), 30)
            return scrape(provider)
        finally:
            provider.stop()
            cloud.shutdown()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Metric, then label, then its values. Some series appear only with their first event, so those are staged."""
    folder, metrics = tmp_path_factory.mktemp("monitoring"), {}
    stages = (after_a_failed_join_and_a_stale_token, after_a_shard_bought_a_machine, after_a_throttled_launch)
    text = "".join(stage(folder) for stage in stages)
    for name, labels in re.findall(r"^(\w+)(\{.*\})? ", text, re.MULTILINE):
        known = metrics.setdefault(name, defaultdict(set))
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            known[label].add(value)
    return metrics


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], text=True, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def unserved(served, query, caption=""):
    """What a query, or the text that is filled in from its result, names and the binary does not serve."""
    names = re.findall(METRIC, query)
    assert names, query
    if missing := [name for name in names if name not in served]:
        return missing
    for name, matchers in re.findall(rf"({METRIC})\{{([^}}]*)\}}", query):
        for label, values in re.findall(r'(\w+)[=!~]+"([^"]*)"', matchers):
            if label not in ADDED_BY_PROMETHEUS:
                known = served[name].get(label, set())
                known = known | UNSTAGED_CODES if known and label == "code" else known
                missing += [f"{name}{{{label}={value}}}" for value in values.split("|") if value not in known]
    grouped = set(re.findall(r"\w+", " ".join(re.findall(r"\bby \(([^)]*)\)", query))))
    missing += [f"{name} by {label}" for name in names for label in grouped - ADDED_BY_PROMETHEUS - set(served[name])]
    return missing + sorted(set(re.findall(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}", caption)) - grouped)


def test_the_rules_are_valid_and_pass_their_tests():
    promtool("check", "rules", RULES)
    promtool("test", "rules", RULE_TESTS)


def test_every_alert_is_seen_to_fire_in_a_test():
    checks = [check for test in yaml.safe_load(RULE_TESTS.read_text())["tests"] for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check["exp_alerts"]} == {rule["alert"] for rule in ALERTS}


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"query_{at}", "expr": target["expr"].replace("$__rate_interval", "5m")}
             for at, target in enumerate(TARGETS)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_the_rules_use_only_metrics_labels_and_values_that_are_served(served):
    assert [it for rule in ALERTS for it in unserved(served, rule["expr"], str(rule["annotations"]))] == []


def test_the_dashboard_uses_only_metrics_labels_and_values_that_are_served(served):
    queries = [(target["expr"], target.get("legendFormat", "")) for target in TARGETS]
    queries += [(it["query"], "") for it in DASHBOARD["templating"]["list"] if it["type"] == "query"]
    assert [it for query in queries for it in unserved(served, *query)] == []


@pytest.mark.parametrize("query, caption", [
    ("bigfleet_ovh_stuk", ""),
    ('bigfleet_ovh_stuck{cause="held"}', ""),
    ('bigfleet_ovh_stuck{reason=~"held|halted"}', ""),
    ("max by (cause) (bigfleet_ovh_stuck)", ""),
    ("max by (job) (bigfleet_ovh_stuck)", "{{ $labels.reason }}"),
])
def test_a_misspelt_name_would_be_noticed(served, query, caption):
    assert unserved(served, query, caption)


def test_no_label_holds_the_id_of_a_machine_a_server_or_an_operation(served):
    values = {value for labels in served.values() for values in labels.values() for value in values}
    assert "ovh-public-b2-7-gra11" in values
    assert [value for value in values if re.search(r"-\d+-g\d+|[0-9a-f]{8}-[0-9a-f]{4}|op-[0-9a-f]{8}", value)] == []


def test_the_manual_lists_every_metric_and_every_alert(served):
    manual = (ROOT / "docs/operating.md").read_text()
    metrics = {re.sub(r"^bigfleet_ovh_|_(bucket|sum|count)$", "", name) for name in served}
    assert [name for name in [*metrics, *(rule["alert"] for rule in ALERTS)] if f"`{name}`" not in manual] == []
