"""The chart's pods, run as they are rendered, drive a machine in the lab."""

import json
import re
import secrets
import signal
import subprocess
import urllib.error
from pathlib import Path

import pytest
from chart import POOL, PRODUCTION, UNAUTHENTICATED, render
from harness import LOCAL, QUICK, run, until
from kube import free_ports
from pod import Node

BLOB = "join-secret-of-this-test"
OFFERINGS = [{"flavor": "b2-7", "count": 1, "resources": {"cpu": "1"}, "user_data": "small.yaml"}]


@pytest.fixture
def bare_node(tmp_path):
    node = Node(tmp_path)
    yield node
    for pod in node.pods:
        pod.stop(signal.SIGKILL)
        print("".join(line for line in pod.log().splitlines(True) if "method=Get" not in line))


@pytest.fixture
def node(lab, owner, bare_node):
    """Its pods stop before their servers are deleted."""
    bare_node.secrets = {"openstack": {name: value for name, value in lab.env().items() if name.startswith("OS_")},
                         "ssh": {"id_ed25519": Path(lab.env()["LAB_SSH_KEY"]).read_text()}}
    return bare_node


@pytest.fixture
def ports():
    return dict(zip(("grpc", "metrics", "admin"), free_ports(3)))


@pytest.fixture
def values(lab, owner, ports):
    """The lab's guests have no cluster to join, so the hook's word is taken."""
    return {"provider": owner, "ovh": {"image": "Ubuntu 24.04", "keyName": "lab"}, "readiness": "hook",
            "ssh": {"secretName": "ssh", "port": int(lab.ssh_port)}, "extraArgs": QUICK,
            "ports": ports, "baseUserData": {"content": "#cloud-config\n"},
            "offerings": {"content": json.dumps(OFFERINGS), "files": {"small.yaml": "#cloud-config\n"}}}


@pytest.fixture
def sentinel(tmp_path):
    """Secrets for a Redis behind Sentinel, each with a password of its own."""
    (port, watcher), (password, other) = free_ports(2), (secrets.token_hex(8) for _ in range(2))
    settings = {"redis": f"port {port}\nrequirepass {password}\nappendonly yes\nappendfsync always",
                "sentinel": f"port {watcher}\nrequirepass {other}\nsentinel monitor main 127.0.0.1 {port} 1\n"
                            f"sentinel auth-pass main {password}"}
    servers = []
    for name, text in settings.items():
        (tmp_path / f"{name}.conf").write_text(f"bind 127.0.0.1\n{text}\n")
        servers.append(subprocess.Popen(["redis-server", f"{name}.conf", *["--sentinel"] * (name == "sentinel")],
                                        cwd=tmp_path, stdout=subprocess.DEVNULL))
    yield {"url": f"redis+sentinel://127.0.0.1:{watcher}/main?sentinel_password={other}", "password": password}
    for server in servers:
        server.kill()
        server.wait()


def certify(folder):
    """The provider's TLS Secret, and the flags with which a shard dials it."""
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE", "-addext"]
    for name, more in {"ca": [], "tls": [*signed, "subjectAltName=DNS:ovh"],
                       "shard": [*signed, "subjectAltName=URI:bigfleet://shard/one"]}.items():
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", f"/CN={name}",
                        "-keyout", f"{name}.key", "-out", f"{name}.crt", *more],
                       cwd=folder, check=True, capture_output=True)
    flags = [f"--tls-ca={folder}/ca.crt", "--tls-server-name=ovh"]
    return ({name: (folder / name).read_text() for name in ("ca.crt", "tls.crt", "tls.key")},
            [*flags, f"--tls-cert={folder}/shard.crt", f"--tls-key={folder}/shard.key"])


def call(pod, *arguments):
    done = run(*arguments, "--addr", pod.addr, "--json", input=BLOB)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def bring_up(pod, lab, owner, *tls):
    [machine] = (it["id"] for it in call(pod, "list", *tls))
    call(pod, "create", machine, "--wait", *tls)
    call(pod, "configure", machine, "--cluster=one", "--blob-file=-", "--wait", *tls)
    [server] = lab.servers(owner)
    assert (lab.guest(server["id"]) / "record/bootstrap.1.blob").read_text() == BLOB
    return machine


def give_back(pod, machine, lab, owner, *tls):
    call(pod, "drain", machine, "--wait", *tls)
    call(pod, "delete", machine, "--wait", *tls)
    assert call(pod, "get", machine, *tls)["state"] == "SPECULATIVE" and not lab.servers(owner)


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_with_no_values_the_pod_serves_the_fake_as_a_plain_user_on_a_read_only_root(bare_node, ports):
    pod = bare_node.start(render({"ports": ports, "extraArgs": QUICK}), "Deployment").wait_until_ready()
    assert len(pod.free_slots()) == 32 and "ovh_backend=fake" in pod.log()
    assert Path(f"/proc/{pod.process.pid}").stat().st_uid == 65532
    assert "Read-only file system" in pod.exec("touch", "/etc/anything").stderr
    assert "bigfleet-ovh-" in succeeds(pod.exec("ls", "/tmp"))
    succeeds(pod.exec("bigfleet-ovh", "status"))


def test_a_shard_sees_only_its_own_machines_behind_its_service(bare_node):
    grpc, metrics, admin, port_a, port_b = free_ports(5)
    objects = render({"ports": {"grpc": grpc, "metrics": metrics, "admin": admin}, "extraArgs": QUICK,
                      "shards": [{"name": "a", "port": port_a}, {"name": "b", "port": port_b}]})
    pod = bare_node.start(objects, "Deployment").wait_until_ready()

    def dial(service):
        [port] = objects[service]["spec"]["ports"]
        pod.addr = f"{pod.ip}:{pod.ports[port['targetPort']]}"
        return pod

    machine = until("a free slot", dial("Service-b").free_slots)[0]
    call(dial("Service-b"), "create", machine, "--wait", "--shard-id=b")
    for service, is_listed in {"Service-a": False, "Service-b": True, "Service": True}.items():
        assert (machine in [it["id"] for it in call(dial(service), "list")]) == is_listed, service
    succeeds(pod.exec("bigfleet-ovh", "status"))


@pytest.mark.parametrize("user", [65532, 0])
def test_the_image_has_no_state_folder_in_its_own_layer(bare_node, ports, user):
    """As under a bare `docker run`: a root that can be written, and no volume."""
    values = {"ports": ports, "extraArgs": QUICK, "state": {"enabled": False},
              "podSecurityContext": {"runAsUser": user}, "securityContext": {"readOnlyRootFilesystem": False}}
    pod = bare_node.start(render(values), "Deployment").wait_until_ready()
    assert "mkdir: cannot create" in pod.exec("sh", "-c", 'mkdir -p "$HOME/.local/state"').stderr


def test_simple_mode_drives_a_machine_and_remembers_it_when_the_pod_is_replaced(node, values, lab, owner):
    objects = render({**UNAUTHENTICATED, **values})
    first = node.start(objects, "Deployment").wait_until_ready()
    machine = bring_up(first, lab, owner)
    first.stop(signal.SIGKILL)

    second = node.start(objects, "Deployment").wait_until_ready()
    assert "configure" in succeeds(second.exec("bigfleet-ovh", "describe", machine)).lower()
    assert re.search(r"admin_token_file=/tmp/", second.log())
    succeeds(second.exec("bigfleet-ovh", "status"))
    assert f"http://{second.admin_addr}/" in succeeds(second.exec("bigfleet-ovh", "page"))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        LOCAL.open(f"http://{second.admin_addr}/api/v1/machines/{machine}")
    give_back(second, machine, lab, owner)
    succeeds(second.exec("bigfleet-ovh", "doctor", "--price-refresh=0"))
    succeeds(second.exec("bigfleet-ovh", "export", "/tmp/backup.json"))


def test_production_mode_drives_a_machine_through_a_rollout(sentinel, node, values, lab, owner, tmp_path):
    certificates, tls = certify(tmp_path)
    node.secrets.update(tls=certificates, redis=sentinel, admin={"token": secrets.token_hex(16)},
                        sealing={"new": secrets.token_hex(32), "old": secrets.token_hex(32)})
    objects = render({**POOL, **values, "admin": {"secretName": "admin"},
                      "sealing": {"secretName": "sealing", "secretKeys": ["new", "old"]},
                      "redis": {"urlFrom": {"secretName": "redis"}, "password": {"secretName": "redis"}}}, *PRODUCTION)
    old, new, worker = (node.start(objects, f"Deployment-{role}") for role in ("api", "api", "worker"))
    for pod in node.pods:
        pod.wait_until_ready()
    machine = bring_up(old, lab, owner, *tls)
    assert run("list", "--addr", old.addr, *tls[:2]).returncode != 0, "it served a client with no certificate"

    old.process.terminate()
    until("the old front end to be unready", lambda: not old.passes("readinessProbe"))
    assert old.passes("livenessProbe")
    call(old, "drain", machine, *tls)
    worker.stop()
    worker = node.start(objects, "Deployment-worker")
    give_back(new, machine, lab, owner, *tls)
    assert old.process.wait(old.spec["terminationGracePeriodSeconds"]) == 0

    succeeds(new.exec("bigfleet-ovh", "status"))
    assert "token" in run("status", "--admin-addr", new.admin_addr).stderr
    worker.wait_until_ready()
    assert (worker.addr, worker.admin_addr) == (None, None)
    shown = json.dumps(objects) + "".join(pod.log() for pod in node.pods)
    for secret in (BLOB, *sentinel.values(), node.secrets["admin"]["token"], *node.secrets["sealing"].values()):
        assert secret not in shown
