"""What only Redis 7.2 and newer can do. `./dev e2e` names one in $CURRENT_REDIS."""

import os
import subprocess
from pathlib import Path

import pytest
from fleet import ON_THE_LAB
from harness import run, until

SERVER = Path(os.environ["CURRENT_REDIS"])


@pytest.fixture
def redis(tmp_path):
    """It syncs once a second, but not while it makes a snapshot. Gives a function that runs a command."""
    socket = tmp_path / "redis.sock"

    def ask(*words):
        command = [SERVER.with_name("redis-cli"), "-s", socket, *words]
        return subprocess.run(command, text=True, capture_output=True, timeout=60).stdout.strip()

    settings = ["--port", "0", "--unixsocket", socket, "--dir", tmp_path, "--save", "", "--appendonly", "yes",
                "--appendfsync", "everysec", "--no-appendfsync-on-rewrite", "yes", "--rdb-key-save-delay", "60000000"]
    with subprocess.Popen([SERVER, *settings], stdout=subprocess.DEVNULL):
        until("Redis to answer", lambda: ask("PING") == "PONG")
        (tmp_path / "secret.key").write_text("k" * 32)
        ask.flags = [f"--redis-url=unix://{socket}", f"--secret-key-file={tmp_path}/secret.key"]
        yield ask
        ask("SHUTDOWN", "NOSAVE", "FORCE")


def test_a_call_is_acknowledged_only_once_redis_has_synced_it(redis, start, lab, owner):
    flags = [*lab.flags(), *ON_THE_LAB, f"--provider={owner}", "--seed-count=1", *redis.flags]
    provider = start(*flags, env=lab.env())
    assert "power cut" not in provider.log()
    [machine] = provider.free_slots()

    assert redis("BGSAVE") == "Background saving started"
    refused = run("create", machine, "--addr", provider.addr)
    assert "Unavailable" in refused.stderr and "has not synced" in refused.stderr, refused.stdout + refused.stderr
    assert redis("CONFIG", "SET", "no-appendfsync-on-rewrite", "no") == "OK"
    until("the call to be taken", lambda: run("create", machine, "--addr", provider.addr).returncode == 0)
    provider.reaches(machine, "IDLE")


def test_a_policy_that_may_not_be_read_must_show_that_it_syncs(redis, start, lab, owner):
    flags = [*lab.flags(), *ON_THE_LAB, f"--provider={owner}", "--seed-count=1", *redis.flags]
    assert redis("CONFIG", "SET", "appendfsync", "no") == redis("ACL", "SETUSER", "default", "-config") == "OK"
    assert "PROBLEM  this user may not read appendfsync" in run("doctor", *flags, env=lab.env()).stdout
    assert len(start(*flags, "--allow-lossy-redis", env=lab.env()).free_slots()) == 1
