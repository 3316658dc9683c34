"""The Compose file's pool, run with no engine: its volumes are folders, and its commands are as written."""

import json
import subprocess

import yaml
from harness import QUICK, ROOT, until

SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def test_the_pool_reaches_a_redis_that_no_network_does(start, tmp_path_factory):
    assert SERVICES["redis"].get("network_mode") == "none"
    text = json.dumps(SERVICES)
    for volume in SERVICES["redis"]["volumes"]:
        name, path = volume.split(":")
        # A new volume takes its owner from the image's folder.
        assert path in (ROOT / "Dockerfile").read_text()
        text = text.replace(path, str(tmp_path_factory.mktemp(name)))
    redis, api, worker = map(json.loads(text).get, ("redis", "api", "worker"))
    assert api["volumes"] == worker["volumes"] == [it for it in redis["volumes"] if it.startswith("socket:")]

    server = subprocess.Popen([*redis["entrypoint"], *redis["command"]], stdout=subprocess.DEVNULL)
    try:
        until("Redis", lambda: b"PONG" in subprocess.run(redis["healthcheck"]["test"][1:], capture_output=True).stdout)
        start(*worker["command"], *QUICK, env=worker["environment"])
        front = start(*api["command"], *QUICK, env=api["environment"])
        machine = until("the slots", front.free_slots)[0]
        front.shard("create", machine)
        front.reaches(machine, "IDLE")
    finally:
        server.kill()
        server.wait()
