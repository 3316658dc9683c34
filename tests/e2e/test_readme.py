"""The README's steps for a real project, as they are written, by a user who has only an openrc file.

The environment says only where the lab differs from OVHcloud: its ports, and that it has no price catalogue. Its guests
run no cloud-init and no kubelet, so the test registers the Node once the hook has been called.
"""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from fleet import calls
from harness import BARE_ENV, BINARY, ROOT, until
from kube import free_ports
from kube_cluster import Cluster

SECTION = (ROOT / "README.md").read_text().split("\n## On a real project\n")[1].split("\n## ")[0]
FIRST_TERMINAL, SECOND_TERMINAL = re.findall(r"```sh\n(.*?)```", SECTION, re.S)
# It asks for the password, like the one that OVHcloud hands out.
OPENRC = """#!/bin/bash
export OS_AUTH_URL={OS_AUTH_URL}/
export OS_IDENTITY_API_VERSION=3
export OS_USER_DOMAIN_NAME=${{OS_USER_DOMAIN_NAME:-"Default"}}
export OS_PROJECT_DOMAIN_NAME=${{OS_PROJECT_DOMAIN_NAME:-"Default"}}
export OS_TENANT_ID={OS_TENANT_ID}
export OS_TENANT_NAME="{OS_TENANT_NAME}"
export OS_USERNAME="{OS_USERNAME}"
echo "Password: "
read -sr OS_PASSWORD_INPUT
export OS_PASSWORD=$OS_PASSWORD_INPUT
export OS_REGION_NAME="GRA11"
if [ -z "$OS_REGION_NAME" ]; then unset OS_REGION_NAME; fi
"""


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster", admits_provider=False) as cluster:
        yield cluster


@pytest.fixture
def terminal(lab, cluster, tmp_path):
    """Types commands into a new shell in a copy of the checkout, and gives the shell and the file of its output."""
    home, shells = tmp_path / "home", []
    home.mkdir()
    (home / "deploy").symlink_to(ROOT / "deploy")
    (home / "openrc.sh").write_text(OPENRC.format(**lab.env()))
    settings = dict(zip(["ADDR", "ADMIN_ADDR", "METRICS_ADDR"], (f"127.0.0.1:{port}" for port in free_ports(3))),
                    SSH_PORT=lab.ssh_port, PRICE_REFRESH="0")
    env = {"PATH": f"{Path(BINARY).resolve().parent}:{BARE_ENV['PATH']}", "HOME": str(home),
           "KUBECONFIG": str(cluster.admin_kubeconfig),
           **{f"BIGFLEET_OVH_{name}": value for name, value in settings.items()}}

    def type_in(commands, answers=""):
        output = tmp_path / f"terminal-{len(shells)}"
        with output.open("w") as file:
            shell = subprocess.Popen(["bash", "-exc", commands], cwd=home, env=env, stdin=subprocess.PIPE, stdout=file,
                                     stderr=file, text=True, start_new_session=True)
        shell.stdin.write(answers)
        shell.stdin.close()
        shells.append((shell, output))
        return shell, output

    yield type_in
    for shell, output in shells:
        if shell.poll() is None:
            os.killpg(shell.pid, signal.SIGTERM)
            shell.wait(60)
        print(output.read_text())
    for server in lab.servers("ovh-public"):
        lab.nova("DELETE", f"/servers/{server['id']}")


def test_the_readmes_steps_end_with_a_configured_machine(lab, cluster, terminal):
    provider, log = terminal(FIRST_TERMINAL, answers=lab.env()["OS_PASSWORD"] + "\n")
    until("the provider to serve", lambda: "msg=serving" in log.read_text() or provider.poll() is not None)
    assert provider.poll() is None and "PROBLEM" not in log.read_text()
    machine = re.search(r"Buy a first server: \S+ create (\S+)", log.read_text())[1]

    user, said = terminal(SECOND_TERMINAL)
    [server] = until("a server", lambda: user.poll() or lab.servers("ovh-public"))
    until("the hook", lambda: user.poll() or calls(lab, server["id"], "bootstrap"), seconds=240)
    assert len(cluster.tokens_of(machine)) == 1
    cluster.report(machine, server["id"])
    assert user.wait(240) == 0
    assert f"{machine} is CONFIGURED" in said.read_text() and "1 CONFIGURED" in said.read_text()

    assert (server["key_name"], server["metadata"]["bigfleet-machine-id"]) == ("bigfleet", machine)
    assert lab.nova("GET", f"/servers/{server['id']}")["server"]["security_groups"] == [{"name": "bigfleet"}]
    assert "/opt/bigfleet/prepare, v1.34" in (lab.guest(server["id"]) / "user-data").read_text()

    user, _ = terminal(f"fleet/shard drain {machine} --wait; fleet/shard delete {machine} --wait")
    assert user.wait(240) == 0 and lab.servers("ovh-public") == []
