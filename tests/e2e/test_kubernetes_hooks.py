"""The hook with each kind of blob, and a stand-in for kubeadm. The node lane runs it with the real one."""

import base64
import gzip
import os
import shutil
import subprocess

import pytest
import yaml
from harness import BARE_ENV, ROOT, user_data
from kube_machine import CA_HASH, JOIN_COMMAND, TOKEN

NODE = ROOT / "deploy/node"
MINTED = "minted.fedcba9876543210"
STAND_INS = {
    "cloud-init": "echo cloud-init $@ >>calls; exit 2",
    "ip": "",
    "kubeadm": """echo kubeadm $@ >>calls
        [ "$1" = join ] || exit 0
        cp -p "$3" join.yaml
        cat /proc/$PPID/cmdline >>calls
        exit $JOIN_STATUS""",
}
FLAGS = f"--token={TOKEN} --discovery-token-ca-cert-hash={CA_HASH}"
CLOUD_CONFIG = f"""#cloud-config
write_files:
  - {{path: HERE/etc/cluster, content: prod}}
runcmd:
  - kubeadm version
  - kubeadm join 127.0.0.1:6443 {FLAGS}
  - echo done
"""
JOIN_FILE = yaml.safe_dump({
    "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration",
    "discovery": {"bootstrapToken": {"apiServerEndpoint": "127.0.0.1:6443", "token": TOKEN, "caCertHashes": [CA_HASH]}},
    "nodeRegistration": {"name": "other", "criSocket": "unix:///run/containerd/containerd.sock",
                         "kubeletExtraArgs": [{"name": "node-labels", "value": "own=label"}]}})
BLOBS = {
    "line": JOIN_COMMAND,
    "wrapped": JOIN_COMMAND.replace(" --", " \\\r\n\t--"),
    "equals": f"sudo /usr/bin/kubeadm join 127.0.0.1:6443 {FLAGS} --v=2",
    "flags-first": f"kubeadm join {FLAGS} --ignore-preflight-errors Swap 127.0.0.1:6443",
    "comment": f"\ufeff# Don't join by hand: join 10.0.0.1:1\n{JOIN_COMMAND}",
    "cloud-config": CLOUD_CONFIG,
    "from-windows": "\ufeff\n# To join prod\n" + CLOUD_CONFIG.replace("\n", "\r\n"),
    "document": f"---\n{CLOUD_CONFIG}",
    "words": f"#cloud-config\nruncmd:\n  - [kubeadm, join, '127.0.0.1:6443', {FLAGS.replace(' ', ', ')}]\n",
    "nested": f"#cloud-config\nruncmd:\n  - [bash, -c, 'kubeadm join 127.0.0.1:6443 {FLAGS}']\n",
    "script": f"#!/bin/bash\r\nset -e\r\n# join it\r\n{JOIN_COMMAND}",
    "sudo": f"# For prod\n#!/bin/sh\nsudo {JOIN_COMMAND}",
    "switch-first": f"kubeadm join {FLAGS} --discovery-token-unsafe-skip-ca-verification 127.0.0.1:6443",
    "own-file": "#cloud-config\n" + yaml.safe_dump({"write_files": [{"path": "HERE/own.yaml", "content": JOIN_FILE}],
                                                    "runcmd": ["kubeadm join --config HERE/own.yaml"]}),
}


@pytest.fixture
def hook(tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{body}\n")
        (tmp_path / name).chmod(0o755)
    shutil.copy(NODE / "bootstrap", tmp_path)

    def run_hook(blob, join_status=0, mints=False):
        blob = blob if isinstance(blob, bytes) else blob.replace("HERE", str(tmp_path)).encode()
        (tmp_path / "bootstrap.blob").write_bytes(blob)
        env = {"PATH": f"{tmp_path}:{BARE_ENV['PATH']}", "JOIN_STATUS": str(join_status),
               "BIGFLEET_MACHINE_ID": "machine-1", "BIGFLEET_SERVER_ID": "server-1", "BIGFLEET_LABELS": "team=batch"}
        if mints:
            (tmp_path / "bootstrap.token").write_text(f"{MINTED}\n")
            env.update(BIGFLEET_API_SERVER="127.0.0.1:6443", BIGFLEET_CA_CERT_HASHES=CA_HASH)
        return subprocess.run([tmp_path / "bootstrap", "prod"], cwd=tmp_path, env=env, text=True, capture_output=True)

    return run_hook


def assert_joined(done, folder, token):
    assert done.returncode == 0, done.stderr
    config = yaml.safe_load((folder / "join.yaml").read_text())
    assert config["discovery"]["bootstrapToken"].items() >= {
        "apiServerEndpoint": "127.0.0.1:6443", "token": token, "caCertHashes": [CA_HASH]}.items()
    assert config["nodeRegistration"]["name"] == "machine-1"
    flags = {flag["name"]: flag["value"] for flag in config["nodeRegistration"]["kubeletExtraArgs"]}
    assert flags["provider-id"] == "openstack:///server-1" and flags["node-labels"].endswith("team=batch")
    assert token not in (folder / "calls").read_text() + done.stdout + done.stderr
    subprocess.run(["kubeadm", "config", "validate", f"--config={folder}/join.yaml"], check=True)


@pytest.mark.parametrize("blob", BLOBS.values(), ids=BLOBS)
def test_the_hook_joins_with_a_configuration_that_the_real_kubeadm_accepts(hook, tmp_path, blob):
    assert_joined(hook(blob), tmp_path, TOKEN)
    assert ("own=label,team=batch" in (tmp_path / "join.yaml").read_text()) == ("own=label" in blob)


@pytest.mark.parametrize("blob", [
    "", "\n# only\n# comments\n", "#cloud-config\n", "#cloud-config\nruncmd: [echo hello]",
    "kubeadm join 127.0.0.1:6443", CLOUD_CONFIG, BLOBS["own-file"],
], ids=range(7))
def test_a_minted_token_joins_any_blob_once_and_outranks_a_pasted_one(hook, tmp_path, blob):
    assert_joined(hook(blob, mints=True), tmp_path, MINTED)
    assert (tmp_path / "calls").read_text().count("kubeadm join") == 1
    assert TOKEN not in (tmp_path / "join.yaml").read_text()


@pytest.mark.parametrize("cluster", ["prod", "42", "no", "1.10"])
def test_bigfleets_example_joins_by_a_minted_token_with_its_blanks_left_in(hook, tmp_path, cluster):
    blob = (f"#cloud-config\nwrite_files:\n  - path: HERE/cluster-id\n    content: {cluster}\n"
            "runcmd:\n  - kubeadm join --token=… --discovery-token-ca-cert-hash=…\n")
    assert_joined(hook(blob, mints=True), tmp_path, MINTED)
    assert (tmp_path / "cluster-id").read_text() == cluster


@pytest.mark.parametrize("blob", [JOIN_COMMAND, CLOUD_CONFIG], ids=["line", "cloud-config"])
def test_the_hook_waits_for_cloud_init_and_leaves_the_token_nowhere_even_if_the_join_fails(hook, tmp_path, blob):
    done = hook(blob, join_status=7)
    calls = (tmp_path / "calls").read_text()
    assert done.returncode == 7 and calls.startswith("cloud-init status --wait\n")
    assert TOKEN not in calls + done.stdout + done.stderr
    assert (tmp_path / "join.yaml").stat().st_mode & 0o077 == 0 and not list(tmp_path.glob("*scratch*"))


def test_files_are_written_as_cloud_init_writes_them(hook, tmp_path):
    packed = base64.b64encode(gzip.compress(b"packed")).decode()
    done = hook(f"""#cloud-config
write_files:
  - {{path: HERE/a/plain, content: one, permissions: '0600', owner: "{os.environ.get('USER', 'root')}"}}
  - {{path: HERE/a/plain, content: dHdv, encoding: b64, append: true, permissions: 0640}}
  - {{path: HERE/packed, content: {packed}, encoding: gz+b64}}
  - {{path: HERE/binary, content: !!binary {packed}, encoding: gzip, permissions: null}}
runcmd:
  - [touch, HERE/$(one word)]
""")
    assert done.returncode == 0, done.stderr
    files = [tmp_path / name for name in ("a/plain", "packed", "binary")]
    assert [(file.read_text(), file.stat().st_mode & 0o777) for file in files] == [
        ("onetwo", 0o640), ("packed", 0o644), ("packed", 0o644)]
    assert (tmp_path / "$(one word)").exists()


@pytest.mark.parametrize("blob, complaint", [
    ("", "--join-tokens=mint"),
    ("# only hunter2\n", "empty or only comments"),
    ('{"password": "hunter2"}', "none of the three kinds"),
    ("runcmd:\n  - echo hunter2\n", "none of the three kinds"),
    (JOIN_COMMAND.encode("utf-16"), "in UTF-8"),
    (JOIN_COMMAND.replace(TOKEN, "hunter2"), "--token"),
    (JOIN_COMMAND.split(" --discovery")[0], "CA hash"),
    (f"kubeadm join {FLAGS}", "HOST:PORT"),
    (f"{JOIN_COMMAND} --hunter2", "a flag that a worker's join does not take"),
    ("## template: jinja\n#cloud-config\nruncmd: ['echo {{ hunter2 }}']\n", "Jinja"),
    ("#!/no/hunter2\n", "cannot run"),
    ("#cloud-config\nruncmd:\n\t- hunter2\n", "not valid YAML at line 3"),
    ("#cloud-config\nruncmd: []\npassword: hunter2\n", "line 3 of the blob sets something other"),
    ("#cloud-config\nruncmd: hunter2\n", "line 2 of the blob must begin a list"),
    ("#cloud-config\nruncmd:\n  - echo password: hunter2\n", "command 1 of the blob"),
    ("#cloud-config\nwrite_files:\n  - {path: HERE/a, encoding: hunter2}\n", "file 1 of the blob"),
], ids=range(16))
def test_the_hook_says_what_is_wrong_with_a_blob_and_quotes_none_of_it(hook, tmp_path, blob, complaint):
    done = hook(blob)
    assert done.returncode == 1 and complaint in done.stderr, done.stderr
    assert TOKEN not in done.stderr and "hunter2" not in done.stderr
    assert "kubeadm" not in (tmp_path / "calls").read_text()


def test_the_user_data_carries_each_script_unchanged():
    text = user_data()
    config = yaml.safe_load(text)
    assert text.startswith("#cloud-config\n") and config["runcmd"] == [["/opt/bigfleet/prepare", "v1.34"]]
    assert {file["path"].rpartition("/")[2]: file["content"] for file in config["write_files"]} == {
        script.name: script.read_text() for script in NODE.iterdir() if script.is_file()}
