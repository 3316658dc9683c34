"""What the chart makes of values, and which it refuses."""

import re

import pytest
import yaml
from chart import CHART, CLOUD, POOL, PRODUCTION, REAL, SHARDS, UNAUTHENTICATED, helm, render
from harness import ROOT, run

IN_PRODUCTION = {**POOL, "mode": "production"}
REFUSED = {
    "two pods with a Redis each": ({"replicaCount": 2}, "replicaCount"),
    "a real fleet with no state": ({**REAL, "state": {"enabled": False}}, "state.enabled"),
    "a real fleet with no volume": ({**REAL, "state": {"persistence": {"enabled": False}}}, "persistence.enabled"),
    "a volume over the root": ({"state": {"path": "/state.json"}}, "state.path"),
    "a real fleet with no credentials": ({"region": "GRA11"}, "openstack.secretName"),
    "credentials on the fake by accident": ({**REAL, "region": ""}, "region"),
    "a Redis that simple mode would ignore": (POOL, "redis.url"),
    "a pool with no Redis": ({**IN_PRODUCTION, "redis": {}}, "redis.url"),
    "a pool with no sealing key": ({**IN_PRODUCTION, "sealing": {}}, "sealing.secretName"),
    "a pool with one front end": ({**IN_PRODUCTION, "api": {"replicas": 1}}, "api.replicas"),
    "a pool with no worker": ({**IN_PRODUCTION, "worker": {"replicas": 0}}, "worker.replicas"),
    "a password in the URL": ({**IN_PRODUCTION, "redis": {"url": "redis://:word@redis"}}, "redis.url"),
    "Sentinel's password in the URL": (
        {**IN_PRODUCTION, "redis": {"url": "redis+sentinel://a,b/main?sentinel_password=word"}}, "redis.url"),
    "mutual TLS with TLS off": ({"tls": {"mtls": True}}, "tls.enabled"),
    "TLS with no certificate": ({"tls": {"enabled": True}}, "tls.secretName"),
    "a flag that moves the state": ({"extraArgs": ["--state=/tmp/state"]}, "extraArgs"),
    "a misspelt value": ({"state": {"persistance": {}}}, "persistance"),
}
OPEN_REDIS = {**IN_PRODUCTION, "redis": {"url": "redis://redis:6379"}}
WAYS_TO_GUARD_THE_PORT = ["tls.mtls", "bigfleet-ovh init", "allowUnauthenticated", "networkPolicy.shards"]
UNSAFE = {
    "plain text": (CLOUD, WAYS_TO_GUARD_THE_PORT),
    "TLS that admits anyone": ({**CLOUD, "tls": {"enabled": True, "secretName": "tls"}}, WAYS_TO_GUARD_THE_PORT),
    "a policy alone": ({**UNAUTHENTICATED, "allowUnauthenticated": False}, WAYS_TO_GUARD_THE_PORT),
    "the value alone": ({**CLOUD, "allowUnauthenticated": True}, ["networkPolicy.enabled", "tls.mtls"]),
    "peers in a policy that is off": ({**UNAUTHENTICATED, "networkPolicy": {"shards": [SHARDS]}}, ["is off"]),
    "the default peers": ({**UNAUTHENTICATED, "networkPolicy": {"enabled": True}}, ['{"podSelector":{}}']),
    "no peers": ({**UNAUTHENTICATED, "networkPolicy": {"enabled": True, "shards": []}}, ["is empty"]),
    "a Redis with no password": (OPEN_REDIS, ["redis.password.secretName", "redis.urlFrom", "allowUnauthenticated"]),
    "Sentinels with no password": (
        {**IN_PRODUCTION, "redis": {**POOL["redis"], "url": "redis+sentinel://a,b/main"}},
        ["sentinel_password", "redis.urlFrom", "allowUnauthenticated"]),
    "slots that nobody chose": ({**REAL, "offerings": {}}, ["offerings.content", "ovh.seedCount", "bigfleet-ovh init"]),
    "the flag for the value": ({**REAL, "extraArgs": ["--allow-unauthenticated"]}, ["allowUnauthenticated"]),
    "Go's spelling, for one role": (
        {**IN_PRODUCTION, "worker": {"extraArgs": ["-allow-unauthenticated=true"]}}, ["allowUnauthenticated"]),
    "the variable for the value": (
        {**REAL, "extraEnv": [{"name": "BIGFLEET_OVH_ALLOW_UNAUTHENTICATED", "value": "1"}]}, ["allowUnauthenticated"]),
    "a variable that takes the CA away": (
        {**OPEN_REDIS, "allowUnauthenticated": True, "extraEnv": [{"name": "BIGFLEET_OVH_TLS_CA", "value": ""}]},
        ["--tls-ca", "tls.mtls"]),
    "a port that the policy opens to others": ({**UNAUTHENTICATED, "extraArgs": ["--addr", ":9090"]}, ["ports.grpc"]),
}
WIDE_PEERS = [
    {},
    {"podSelector": {"matchLabels": {}}},
    {"namespaceSelector": {}},
    {"namespaceSelector": {}, **SHARDS},
    {"podSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}},
    {"ipBlock": {"cidr": "0.0.0.0/0"}},
    {"ipBlock": {"cidr": "::/0"}},
]
NAMED_PEERS = [
    SHARDS,
    {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shards"}}, "podSelector": {}},
    {"podSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["shard"]}]}},
    {"ipBlock": {"cidr": "10.1.0.0/24"}},
]


def pod_of(deployment):
    return deployment["spec"]["template"]["spec"]


def variables(deployment):
    return {it["name"].removeprefix("BIGFLEET_OVH_"): it.get("value")
            for it in pod_of(deployment)["containers"][0]["env"]}


@pytest.mark.parametrize("arguments, values", [([], {}), ([], REAL), ([], UNAUTHENTICATED), (PRODUCTION, POOL)])
def test_the_chart_passes_lint(arguments, values):
    done = helm("lint", "--strict", CHART, *arguments, values=values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_chart_names_the_version_of_the_crate():
    version = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.M)[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize("case", REFUSED)
def test_the_schema_refuses_and_names_the_value(case):
    values, culprit = REFUSED[case]
    done = helm("template", CHART, values=values)
    assert done.returncode != 0 and "schema" in done.stderr and culprit in done.stderr.replace("/", "."), done.stderr


@pytest.mark.parametrize("case", UNSAFE)
def test_an_unsafe_real_fleet_is_refused_with_the_ways_forward(case):
    values, words = UNSAFE[case]
    done = helm("template", CHART, values=values)
    assert done.returncode != 0 and all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize("peer", WIDE_PEERS + NAMED_PEERS, ids=str)
def test_with_no_mutual_tls_every_peer_must_be_named(peer):
    policy = {"enabled": True, "shards": [SHARDS, peer]}
    done = helm("template", CHART, values={**UNAUTHENTICATED, "networkPolicy": policy})
    assert (done.returncode == 0) == (peer in NAMED_PEERS), done.stderr
    assert peer in NAMED_PEERS or "networkPolicy.shards" in done.stderr


def test_one_refusal_lists_every_cause():
    refusal = helm("template", CHART, values={**OPEN_REDIS, "tls": {}, "offerings": {}}).stderr
    assert all(word in refusal for word in ("tls.mtls", "redis.password", "ovh.seedCount")), refusal


def test_with_no_mutual_tls_the_policy_sees_the_address_of_a_caller_from_outside():
    outside = {"service": {"type": "LoadBalancer"}}
    assert render({**UNAUTHENTICATED, **outside})["Service"]["spec"]["externalTrafficPolicy"] == "Local"
    for values in (UNAUTHENTICATED, {**REAL, **outside}, outside):
        assert "externalTrafficPolicy" not in render(values)["Service"]["spec"]


def test_the_fake_needs_no_safety_value():
    pool = render({"mode": "production", "redis": {"url": "redis://redis"}, "extraArgs": ["--addr=:9000"]})
    assert "ALLOW_UNAUTHENTICATED" not in variables(pool["Deployment-api"])


def test_nothing_is_allowed_or_chosen_unless_the_user_says_so():
    chosen = {"ALLOW_UNAUTHENTICATED", "ALLOW_LOSSY_REDIS", "REDIS_MIN_REPLICAS", "REUSE_DISKS", "EUR_USD",
              "SEED_COUNT", "STATE_IN_MEMORY", "MAX_SPEND"}
    for objects in (render({}), render(REAL), render(IN_PRODUCTION)):
        for deployment in (it for it in objects.values() if it["kind"] == "Deployment"):
            assert not chosen & variables(deployment).keys()


def test_what_the_user_allows_reaches_front_ends_and_workers():
    objects = render({**OPEN_REDIS, "allowUnauthenticated": True, "offerings": {},
                      "ovh": {"reuseDisks": True, "seedCount": 4, "eurToUSD": "1.1"},
                      "redis": {"url": "redis://redis", "allowLossy": True, "minReplicas": 0}})
    for role in ("api", "worker"):
        assert variables(objects[f"Deployment-{role}"]).items() >= {
            "ALLOW_UNAUTHENTICATED": "true", "ALLOW_LOSSY_REDIS": "true", "REDIS_MIN_REPLICAS": "0",
            "REUSE_DISKS": "true", "SEED_COUNT": "4", "EUR_USD": "1.1"}.items()


@pytest.mark.parametrize("values", [
    {**REAL, "offerings": {}, "extraArgs": ["-seed-count", 8]},
    {**REAL, "offerings": {}, "extraEnv": [{"name": "BIGFLEET_OVH_OFFERINGS", "value": "/mine/offerings.json"}]},
    {**OPEN_REDIS, "extraArgs": ["--redis-password-file=/mine/password"]},
    {**IN_PRODUCTION, "redis": {"urlFrom": {"secretName": "redis"}}},
])
def test_offerings_and_a_password_may_come_from_where_only_the_provider_can_check_them(values):
    render(values)


@pytest.mark.parametrize("values", [REAL, {**IN_PRODUCTION, "fullnameOverride": "x" * 63}])
def test_metrics_stay_inside_the_cluster(values):
    objects = render({**values, "service": {"type": "LoadBalancer", "annotations": {"a": "b"}}})
    main, *others = sorted((it for it in objects.values() if it["kind"] == "Service"),
                           key=lambda it: it["spec"].get("type") != "LoadBalancer")
    assert [port["name"] for port in main["spec"]["ports"]] == ["grpc"]
    assert main["metadata"]["annotations"] == {"a": "b"}
    assert main["spec"]["selector"] in [it["spec"]["selector"] for it in others]
    for service in others:
        assert service["spec"].get("type", "ClusterIP") == "ClusterIP" and len(service["metadata"]["name"]) <= 63
        assert [port["name"] for port in service["spec"]["ports"]] == ["metrics"]
        assert service["metadata"]["annotations"].keys() == {f"prometheus.io/{it}" for it in ("scrape", "port", "path")}


def test_the_monitor_and_the_autoscaler_follow_the_metrics():
    objects = render({**POOL, "worker": {"autoscaling": {"enabled": True}}}, *PRODUCTION)
    monitor, front, workers = objects["ServiceMonitor"]["spec"], objects["Service-metrics"], objects["Service-worker"]
    for labels in (front["metadata"]["labels"], workers["metadata"]["labels"]):
        assert labels.items() >= monitor["selector"]["matchLabels"].items() and labels[monitor["jobLabel"]] == "ovh"
    [metric] = objects["HorizontalPodAutoscaler-worker"]["spec"]["metrics"]
    assert metric["external"]["metric"]["selector"]["matchLabels"] == {"service": front["metadata"]["name"]}


def test_a_real_fleet_runs_with_no_volume_once_the_loss_is_accepted():
    objects = render({**REAL, "state": {"enabled": False, "acceptLoss": True}})
    assert "STATE" not in variables(objects["Deployment"]) and "PersistentVolumeClaim-state" not in objects
    assert variables(objects["Deployment"])["STATE_IN_MEMORY"] == "true"
    assert "STATE_IN_MEMORY" not in variables(render({**REAL, "state": {"acceptLoss": True}})["Deployment"])


def test_the_go_providers_values_keep_their_meaning():
    objects = render({
        "image": {"repository": "registry.example/ovh", "tag": "7", "pullPolicy": "Always"}, "replicaCount": 1,
        "imagePullSecrets": [{"name": "pull"}], "region": "GRA11", "regionB": "SBG5", "provider": "ovh-public-GRA",
        "ovhBackend": "auto", "ports": {"grpc": 7000, "metrics": 7090}, "openstack": {"secretName": "os"},
        "ovh": {"image": "base", "keyName": "pair", "network": "", "eurToUSD": 1.2, "bootstrapHook": "/opt/join",
                "seedCount": 1000000},
        "ssh": {"secretName": "ssh", "secretKey": "key", "user": "debian"}, "offerings": {"content": "[]"},
        "baseUserData": {"content": "#cloud-config\n"}, "reconcileInterval": "90s", "reflection": False,
        "state": {"enabled": True, "path": "/data/state.json", "persistence": {
            "enabled": True, "storageClass": "fast", "accessModes": ["ReadWriteOnce"], "size": "2Gi"}},
        "tls": {"enabled": True, "secretName": "tls", "mtls": True}, "extraArgs": ["--price-refresh", 0],
        "serviceAccount": {"create": False, "name": "mine", "annotations": {}}, "metrics": {"prometheusScrape": True},
        "service": {"type": "NodePort", "annotations": {"a": "b"}}, "podLabels": {"team": "batch"},
        "podAnnotations": {"c": "d"}, "nodeSelector": {"pool": "system"}, "tolerations": [{"operator": "Exists"}],
    })
    assert variables(objects["Deployment"]).items() >= {
        "ADDR": ":7000", "METRICS_ADDR": ":7090", "REGION": "GRA11", "REGION_B": "SBG5", "PROVIDER": "ovh-public-GRA",
        "OVH_BACKEND": "ovh", "IMAGE": "base", "KEY_NAME": "pair", "NETWORK": "", "EUR_USD": "1.2",
        "BOOTSTRAP_HOOK": "/opt/join", "SEED_COUNT": "1000000", "SSH_KEY": "/etc/bigfleet/ssh/key",
        "SSH_USER": "debian", "RECONCILE_INTERVAL": "90s", "REFLECTION": "false", "STATE": "/data/state.json",
        "TLS_CA": "/etc/bigfleet/tls/ca.crt"}.items()
    pod = pod_of(objects["Deployment"])
    assert (pod["serviceAccountName"], pod["nodeSelector"]) == ("mine", {"pool": "system"})
    assert pod["containers"][0]["image"] == "registry.example/ovh:7"
    assert pod["containers"][0]["args"] == ["--role=all", "--price-refresh", "0"]
    assert objects["PersistentVolumeClaim-state"]["spec"]["storageClassName"] == "fast"
    assert objects["Service"]["metadata"]["annotations"] == {"a": "b"}
    assert objects["Service-metrics"]["metadata"]["annotations"]["prometheus.io/port"] == "7090"


def test_every_variable_that_the_chart_can_set_is_one_that_the_binary_reads():
    named = {"secretName": "any"}
    objects = render({**POOL, "provider": "p", "regionB": "SBG5", "allowUnauthenticated": True,
                      "ovh": {"image": "i", "keyName": "k", "reuseDisks": True, "seedCount": 1, "eurToUSD": 1,
                              "maxSpend": 1},
                      "kubeconfigs": named, "admin": {**named, "readSecretKey": "read"},
                      "redis": {"urlFrom": named, "password": named, "ca": named, "minReplicas": 1, "allowLossy": True},
                      "offerings": {"content": "[]"}, "baseUserData": {"content": "#"}}, *PRODUCTION)
    known = set(re.findall(r"env: BIGFLEET_OVH_(\w+)", run("--help").stdout))
    simple = render({**REAL, "state": {"enabled": False, "acceptLoss": True}})["Deployment"]
    for deployment in (objects["Deployment-api"], objects["Deployment-worker"], simple):
        assert variables(deployment).keys() - known == set()


def test_only_workers_get_the_secrets_of_the_cloud_and_only_front_ends_those_of_the_ports():
    objects = render({**POOL, "kubeconfigs": {"secretName": "clusters"}, "admin": {"secretName": "admin"}}, *PRODUCTION)
    api, worker = ({it["secret"]["secretName"] for it in pod_of(objects[name])["volumes"] if "secret" in it}
                   for name in ("Deployment-api", "Deployment-worker"))
    assert (api, worker) == ({"sealing", "redis", "tls", "admin"}, {"sealing", "redis", "openstack", "ssh", "clusters"})


def test_workers_get_the_old_ssh_keys_after_the_new():
    objects = render({**POOL, "ssh": {"secretName": "ssh", "secretKey": "new", "oldSecretKeys": ["old"]}}, *PRODUCTION)
    assert variables(objects["Deployment-worker"])["SSH_KEY"] == "/etc/bigfleet/ssh/new,/etc/bigfleet/ssh/old"


def test_a_port_with_no_peers_is_closed_and_not_open_to_all():
    rules = render(POOL, *PRODUCTION)["NetworkPolicy"]["spec"]["ingress"]
    assert {rule["ports"][0]["port"] for rule in rules} == {9000, 9090} and all(rule["from"] for rule in rules)


def test_the_alert_rules_arrive_unchanged():
    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert render(POOL, *PRODUCTION)["PrometheusRule"]["spec"] == rules


def test_new_offerings_replace_the_pods():
    one, two = (render({"offerings": {"content": text}})["Deployment"]["spec"]["template"] for text in "12")
    assert one != two


@pytest.mark.parametrize("cap", [0, 12.5, "40"])
def test_the_spend_cap_reaches_the_processes_that_publish_it(cap):
    pool = render({**IN_PRODUCTION, "ovh": {"maxSpend": cap}})
    deployments = render({"ovh": {"maxSpend": cap}})["Deployment"], pool["Deployment-api"], pool["Deployment-worker"]
    assert [variables(it).get("MAX_SPEND") for it in deployments] == [str(cap), str(cap), None]
