"""Runs Helm on the chart."""

import json
import subprocess

import yaml
from harness import ROOT

CHART = ROOT / "deploy/helm/bigfleet-ovh"
PRODUCTION = ["--values", CHART / "values-production.yaml"]
CLOUD = {"region": "GRA11", "openstack": {"secretName": "openstack"}, "ssh": {"secretName": "ssh"},
         "offerings": {"content": "[]"}}
REAL = {**CLOUD, "tls": {"enabled": True, "mtls": True, "secretName": "tls"}}
POOL = {**REAL, "redis": {"url": "redis://redis:6379", "password": {"secretName": "redis"}},
        "sealing": {"secretName": "sealing"}}
SHARDS = {"podSelector": {"matchLabels": {"app": "shard"}}}
UNAUTHENTICATED = {**CLOUD, "allowUnauthenticated": True, "networkPolicy": {"enabled": True, "shards": [SHARDS]}}
TWO_SHARDS = {"shards": [{"name": "bigfleet-shard-0", "port": 9001}, {"name": "bigfleet-shard-1", "port": 9002}]}


def helm(*arguments, values=None, kubeconfig="/dev/null"):
    """`values` outrank any file in `arguments`."""
    more = [] if values is None else ["--values", "-"]
    return subprocess.run(["helm", f"--kubeconfig={kubeconfig}", *arguments, *more], input=json.dumps(values),
                          text=True, capture_output=True, timeout=120)


def render(values, *arguments):
    """The objects of a release named ovh, by kind and by what follows the release's own name."""
    done = helm("template", "ovh", CHART, *arguments, values=values)
    assert done.returncode == 0, done.stderr
    return {it["kind"] + it["metadata"]["name"].removeprefix("ovh-bigfleet-ovhcloud"): it
            for it in yaml.safe_load_all(done.stdout) if it}
