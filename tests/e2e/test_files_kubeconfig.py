"""A kubeconfig makes us the same caller, by the same route, as it makes kubectl."""

import base64
import json
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from typing import Callable

import pytest
import yaml
from harness import BARE_ENV, run
from mock_cluster import CLIENT_KEYS, cluster, make_certificates

TOKEN = "the-secret-token"
PLUGIN = """#!/bin/sh
printf '{"kind": "ExecCredential", "apiVersion": "client.authentication.k8s.io/%s", "status": %s}' "$1" "$STATUS"
"""


@dataclass
class Form:
    """Changes to a plain kubeconfig, in which `...` takes a key out. `write` turns the whole into text or bytes.

    <api>, <port>, <proxy> and <tls_proxy> stand for the mocks' addresses, <NAME.crt> and <NAME.key> for that file in
    base64, and <lines NAME.crt> for the same with line breaks.
    """

    cluster: dict = field(default_factory=dict)
    user: dict = field(default_factory=lambda: {"token": TOKEN})
    top: dict = field(default_factory=dict)
    write: Callable = str
    server: str = "server"


def certificate(name):
    return {"client-certificate-data": f"<{name}.crt>", "client-key-data": f"<{name}.key>"}


def plugin(version="v1", command="../files/plugin", **more):
    return {"exec": {"apiVersion": f"client.authentication.k8s.io/{version}", "command": command, "args": [version],
                     "env": [{"name": "STATUS", "value": json.dumps({"token": TOKEN})}], **more}}


def also(section, entry):
    return lambda text: text.replace(f"\n{section}:\n", f"\n{section}:\n- {entry}\n")


NO_CA = {"certificate-authority-data": ...}
INSECURE = {**NO_CA, "insecure-skip-tls-verify": True}
EXTENSIONS = {"extensions": [{"name": "minikube", "extension": {"provider": "minikube.sigs.k8s.io", "version": 1}}]}
READ = {
    "token": Form(),
    **{f"key-{name}": Form(user=certificate(name)) for name in CLIENT_KEYS},
    "version-1-certificate": Form(user=certificate("version-1")),
    "certificate-and-token": Form(user={**certificate("sec1"), "token": TOKEN}),
    "relative-paths": Form({**NO_CA, "certificate-authority": "../files/ca.crt"},
                           {"client-certificate": "../files/sec1.crt", "client-key": "../files/sec1.key"}),
    "token-file": Form(user={"tokenFile": "../files/token"}),
    "token-file-and-token": Form(user={"tokenFile": "../files/token", "token": "an-older-token"}),
    "password": Form(user={"username": "admin", "password": TOKEN}),
    "impersonation": Form(user={"token": TOKEN, "as": "someone"}),
    "plugin": Form(user=plugin(interactiveMode="Never")),
    "plugin-v1beta1": Form(user=plugin("v1beta1", installHint="ask", provideClusterInfo=True)),
    "empty-strings": Form({"certificate-authority": "", "proxy-url": "", "tls-server-name": ""},
                          {**certificate("sec1"), "token": "", "client-key": "", "username": "", "password": ""}),
    "proxy-http": Form({"proxy-url": "http://<proxy>"}),
    "proxy-http-login": Form({"proxy-url": "http://me:p%40ss@<proxy>"}),
    "proxy-https": Form({"proxy-url": "https://<tls_proxy>"}),
    "proxy-socks5": Form({"proxy-url": "socks5://<proxy>"}),
    "proxy-socks5-login": Form({"proxy-url": "socks5://me:p%40ss@<proxy>"}),
    "insecure": Form(INSECURE, server="named-server"),
    "tls-server-name": Form({"tls-server-name": "kubernetes.default"}, server="named-server"),
    "server-is-its-own-ca": Form({"certificate-authority-data": "<self-signed-server.crt>"},
                                 server="self-signed-server"),
    "path-prefix": Form({"server": "https://<api>/k8s/clusters/c-1"}),
    "trailing-slash": Form({"server": "https://<api>/"}),
    # This means plain HTTP, even beside a CA, and over that kubectl sends no credentials.
    "no-scheme": Form({"server": "localhost:<port>"}, server=None),
    "token-and-plain-http": Form({**NO_CA, "server": "http://<api>"}, server=None),
    "kubectl-proxy": Form({**NO_CA, "server": "http://<api>"}, top={"users": None}, server=None),
    "json": Form(write=lambda text: json.dumps(yaml.safe_load(text), indent="\t")),
    "nulls": Form({"extensions": None}, {"token": TOKEN, "as-groups": None, "exec": None},
                  {"preferences": None, "extensions": None}),
    "no-kind": Form(top={"kind": ..., "apiVersion": ...}),
    "extensions": Form(EXTENSIONS, {"token": TOKEN, **EXTENSIONS}, {"preferences": EXTENSIONS, **EXTENSIONS}),
    "unknown-keys": Form({"note": [1]}, {"token": TOKEN, "note": {}}, {"note": "mine"}),
    "bom-and-crlf": Form(write=lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
    "utf-16": Form(write=lambda text: text.replace("\n", "\r\n").encode("utf-16")),
    "repeated-key": Form(write=lambda text: f"current-context: gone\n{text}"),
    "repeated-inner-key": Form(write=lambda text: text.replace("    token:", "    token: old\n    token:")),
    "second-document": Form(write=lambda text: f"---\n{text}---\nkind: Secret\napiVersion: v1\n"),
    "merge-key": Form(user={"<<": "x"}, write=lambda text: f"x: &x {{token: {TOKEN}}}\n"
                      + text.replace("'<<': x", "<<: *x")),
    "comment-after-quote": Form(write=lambda text: text.replace(TOKEN, f'"{TOKEN}"# mine')),
    "base64-in-lines": Form({"certificate-authority-data": "<lines ca.crt>"},
                            {"client-certificate-data": "<lines sec1.crt>", "client-key-data": "<lines sec1.key>"}),
    "other-cluster-is-empty": Form(write=also("clusters", "{name: other, cluster: null}")),
    "other-context-is-empty": Form(write=also("contexts", "{name: other, context: {}}")),
    "other-user-lacks-files": Form(write=also("users", "{name: other, user: {client-key: gone, tokenFile: gone}}")),
    "other-user-is-half-made": Form(write=also("users", "{name: other, user: {exec: {}, auth-provider: {}}}")),
    "other-user-has-no-name": Form(write=also("users", "{user: {token: other}}")),
}
REFUSED = {
    "another-ca": Form({"certificate-authority-data": "<other-ca.crt>"}),
    "another-name": Form(server="named-server"),
    "no-ca": Form(NO_CA),
    "another-key": Form(user={**certificate("version-1"), "client-key-data": "<pkcs8.key>"}),
    "not-yaml": Form(write=lambda text: text.replace(TOKEN, f'"{TOKEN}')),
}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    make_certificates(folder)
    return folder


def write(form, folder, certificates, api):
    files = shutil.copytree(certificates, folder / "files")
    (files / "token").write_text(f"{TOKEN}\n")
    (files / "plugin").write_text(PLUGIN)
    (files / "plugin").chmod(0o755)

    def filled(value):
        if isinstance(value, dict):
            return {key: filled(inner) for key, inner in value.items() if inner is not ...}
        if isinstance(value, list):
            return [filled(inner) for inner in value]
        return re.sub(r"<(lines )?([\w.-]+)>", meaning, value) if isinstance(value, str) else value

    def meaning(match):
        if "." not in match[2]:
            return str(getattr(api, match[2].replace("api", "address")))
        return (base64.encodebytes if match[1] else base64.b64encode)((files / match[2]).read_bytes()).decode()

    plain = {"server": "https://<api>", "certificate-authority-data": "<ca.crt>"}
    content = form.write(yaml.safe_dump(filled({
        "apiVersion": "v1", "kind": "Config", "current-context": "here",
        "clusters": [{"name": "prod", "cluster": {**plain, **form.cluster}}],
        "contexts": [{"name": "here", "context": {"cluster": "prod", "user": "me"}}],
        "users": [{"name": "me", "user": form.user}], **form.top,
    }), sort_keys=False))
    path = folder / "kubeconfigs/prod.yaml"
    path.parent.mkdir()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def dial(form, folder, certificates):
    """Gives kubectl's run and its requests, then the lines in which doctor names the file and its requests."""
    with cluster(certificates, form.server) as api:
        path, home = write(form, folder, certificates, api), {"HOME": str(folder)}
        kubectl = subprocess.run(["kubectl", "--kubeconfig", path, "version"], env={**BARE_ENV, **home}, cwd=folder,
                                 input="", text=True, capture_output=True, timeout=60)
        theirs, api.seen = api.seen, []
        doctor = run("doctor", "--region=GRA11", "--seed-count=1", "--price-refresh=0",
                     f"--kubeconfig-dir={path.parent}", env=home, cwd=folder)
        assert TOKEN not in doctor.stdout + doctor.stderr
        return kubectl, theirs, [line for line in doctor.stdout.splitlines() if str(path) in line], api.seen


@pytest.mark.parametrize("name", READ)
def test_we_reach_the_cluster_as_kubectl_does(name, tmp_path, certificates):
    kubectl, theirs, said, ours = dial(READ[name], tmp_path, certificates)
    assert kubectl.returncode == 0 and theirs, f"the form is wrong: {kubectl.stderr}"
    assert not [line for line in said if not line.startswith("ok")]
    assert ours[:1] == theirs[:1]


@pytest.mark.parametrize("name", REFUSED)
def test_what_kubectl_refuses_gets_a_warning_and_no_request(name, tmp_path, certificates):
    kubectl, theirs, said, ours = dial(REFUSED[name], tmp_path, certificates)
    assert kubectl.returncode != 0 and not theirs, "the form is wrong"
    assert [line for line in said if line.startswith("warning")]
    assert not ours
