"""Machines' whole lives on real OpenStack and real SSH, and signing in to it."""

import json
import os
import signal

import pytest
import yaml
from fleet import ON_THE_LAB, calls, configure, create, drain, knobs, move, offerings, server_ids, states, together
from harness import run, until


def test_five_machines_live_whole_lives_and_each_hook_gets_its_blob(start, lab, owner, tmp_path):
    provider = start(*lab.flags(), *ON_THE_LAB, f"--provider={owner}",
                     offerings(tmp_path, {"flavor": "b2-7", "count": 5}), env=lab.env())

    def live(machine):
        blob = bytes(range(256)) + b"\r\n" + machine.encode() + os.urandom(100_000) + b"\0\n\n"
        (tmp_path / machine).write_bytes(blob)
        server = create(provider, machine)
        assert configure(provider, machine, f"--blob-file={tmp_path / machine}")["cluster"] == "prod"
        assert calls(lab, server, "bootstrap") == [["prod"]]
        assert (lab.guest(server) / "record/bootstrap.1.blob").read_bytes() == blob
        drain(provider, machine)
        assert any("drain" in call for call in calls(lab, server, "kubectl"))
        move(provider, "delete", machine, "SPECULATIVE")
        return server

    machines = provider.free_slots()
    with knobs(lab, boot_seconds=6):
        assert len(set(together(live, machines))) == 5
    assert provider.free_slots() == machines
    assert lab.servers(owner) == []


def test_a_sigkill_during_create_or_the_hook_fails_nothing_and_repeats_nothing(start, lab, owner, tmp_path):
    flags = [*lab.flags(), *ON_THE_LAB, f"--provider={owner}", f"--state={tmp_path / 'state'}",
             offerings(tmp_path, {"flavor": "b2-7", "count": 3})]
    provider = start(*flags, env=lab.env())
    machines = provider.free_slots()
    # At the kill one server is known, and the other launches are barely sent, or not yet.
    provider.shard("create", machines[0])
    until("the first server", lambda: lab.nova("GET", f"/servers?name={owner}")["servers"])
    together(lambda machine: provider.shard("create", machine), machines[1:])
    assert states(provider)[machines[-1]] == "CREATING"
    provider.stop(signal.SIGKILL)

    provider = start(*flags, env=lab.env())
    servers = [provider.reaches(machine, "IDLE")["host"]["ref"] for machine in machines]
    # The hook reads its pause from a pipe, and so runs until the test lets it end.
    gates = [lab.guest(server) / "record/bootstrap.sleep" for server in servers]
    for machine, gate in zip(machines, gates):
        os.mkfifo(gate)
        provider.shard("configure", machine, "--cluster=prod")
    until("every hook to start", lambda: all(calls(lab, server, "bootstrap") for server in servers))
    provider.stop(signal.SIGKILL)

    def end_hook(gate):
        try:
            with open(os.open(gate, os.O_WRONLY | os.O_NONBLOCK), "w") as pipe:
                return pipe.write("0")
        except OSError:
            return None

    until("a hook to end while no provider runs", lambda: end_hook(gates[0]))
    provider = start(*flags, env=lab.env())
    provider.reaches(machines[0], "CONFIGURED")
    for machine, gate in zip(machines[1:], gates[1:]):
        assert provider.shard("get", machine)["state"] == "CONFIGURING"
        until("a hook to end", lambda: end_hook(gate))
        provider.reaches(machine, "CONFIGURED")
    assert [calls(lab, server, "bootstrap") for server in servers] == [[["prod"]]] * 3
    until("one server for each machine", lambda: server_ids(lab, owner) == sorted(servers))


def by_application_credential(lab, folder):
    return [], lab.env("appcred")


def by_clouds_yaml_and_secure_yaml(lab, folder):
    env = lab.env()
    auth = {"auth_url": env["OS_AUTH_URL"], "username": env["OS_USERNAME"], "tenant_name": int(env["OS_TENANT_NAME"])}
    (folder / "clouds.yaml").write_text(yaml.safe_dump({"clouds": {"lab": {"auth": auth, "regions": ["GRA11"]}}}))
    (folder / "secure.yaml").write_text(yaml.safe_dump({"clouds": {"lab": {"auth": {"password": env["OS_PASSWORD"]}}}}))
    return ["--os-cloud=lab"], {"OS_CLIENT_CONFIG_FILE": str(folder / "clouds.yaml")}


def by_an_openrc_from_windows(lab, folder):
    lines = [f'export {name}="{value}"\r\n' for name, value in lab.env().items() if name.startswith("OS_")]
    (folder / "openrc.sh").write_bytes("".join(lines).encode("utf-16"))
    return [f"--os-credentials={folder / 'openrc.sh'}"], {}


def by_a_mounted_secret(lab, folder):
    for name, value in lab.env().items():
        (folder / name).write_text(value + "\n")
    return [f"--os-credentials={folder}"], {}


@pytest.mark.parametrize("sign_in", [by_application_credential, by_clouds_yaml_and_secure_yaml,
                                     by_an_openrc_from_windows, by_a_mounted_secret])
def test_the_provider_signs_in_and_learns_sizes_from_nova(start, lab, owner, tmp_path, sign_in):
    flags, env = sign_in(lab, tmp_path)
    # Only Nova knows this flavor's size.
    provider = start(*lab.flags(), *ON_THE_LAB, *flags, f"--provider={owner}", "--flavor-price=too-large=1",
                     offerings(tmp_path, {"flavor": "too-large", "count": 1}), env=env)
    [machine] = provider.shard("list")
    assert (machine["allocatable"]["cpu"], machine["allocatable"]["memory"]) == ("1930m", "4910Mi")


def test_a_wrong_password_stops_start_up_and_is_not_quoted(lab):
    done = run(*lab.flags(), *ON_THE_LAB, "--addr=127.0.0.1:0", "--metrics-addr=", "--admin-addr=", "--seed-count=1",
               env={**lab.env(), "OS_PASSWORD": "not-the-password"})
    assert done.returncode == 1 and "bad-credentials" in done.stderr
    assert "not-the-password" not in done.stdout + done.stderr


def test_init_writes_offerings_that_doctor_accepts(lab, tmp_path):
    path = tmp_path / "offerings.json"
    done = run("init", f"--output={path}", "--price-refresh=0", env=lab.env())
    assert done.returncode == 0, done.stderr
    written = json.loads(path.read_text())
    assert {entry["flavor"] for entry in written} == {"b3-8", "b2-7", "b2-15", "c2-7"}
    assert 0 < sum(entry["count"] for entry in written) <= 50

    done = run("doctor", *lab.flags(), f"--offerings={path}", "--price-refresh=0", env=lab.env())
    assert done.returncode == 0, done.stdout
    assert "ok       the quota" in done.stdout
