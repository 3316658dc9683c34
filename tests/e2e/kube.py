"""A real Kubernetes control plane on loopback, with no nodes."""

import base64
import json
import secrets
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from harness import BARE_ENV, ROOT, until


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class ControlPlane:
    """etcd and kube-apiserver, which authorizes and admits as kubeadm has it do.

    `controllers` names those of kube-controller-manager to run, as its --controllers does; with none it
    is not started. Nothing then makes service accounts, so a pod is admitted without one.
    """

    api_server_flags = ["--disable-admission-plugins=ServiceAccount", "--watch-cache=false"]
    controller_flags = []

    def __init__(self, folder, controllers=(), port=None):
        self.folder, self._controllers, self._processes = Path(folder), controllers, {}
        self._etcd_port, self._peer_port, free_port = free_ports(3)
        self.port = port or free_port
        self.url = f"https://127.0.0.1:{self.port}"
        self.admin_kubeconfig = self.folder / "admin.kubeconfig"

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self._kill(name)

    def kubectl(self, *args, input=None):
        """What it printed, as the administrator. It must succeed."""
        command = ["kubectl", f"--kubeconfig={self.admin_kubeconfig}", f"--cache-dir={self.folder}/cache", *args]
        done = subprocess.run(command, input=input or "", text=True, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def request(self, method, path, body=None):
        """The reply's JSON, or None for a 404. It costs far less than starting kubectl."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), {"Content-Type": kind},
                                         method=method)
        try:
            with self._opener.open(request, timeout=60) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise AssertionError(error.read().decode()) from error

    def kubeconfig(self, user):
        """The text of one for that `user` entry: a token, or what `certified` gives."""
        return json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": self.url,
                                                      "certificate-authority-data": self._encoded("ca.crt")}}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        })

    def admit_provider(self, *roles):
        """Applies those files of deploy/rbac, and gives the provider's kubeconfig."""
        self.kubectl("apply", "--validate=false", *(f"--filename={ROOT}/deploy/rbac/{role}.yaml" for role in roles))
        env = {**BARE_ENV, "HOME": str(self.folder), "KUBECONFIG": str(self.admin_kubeconfig)}
        return subprocess.check_output([ROOT / "deploy/rbac/make-kubeconfig"], env=env, text=True)

    def node(self, name):
        return self.request("GET", f"/api/v1/nodes/{name}")

    def tokens_of(self, machine):
        """The fields of each bootstrap token that was made for that machine."""
        secrets = self.request("GET", "/api/v1/namespaces/kube-system/secrets")["items"]
        tokens = [{name: base64.b64decode(value).decode() for name, value in secret["data"].items()}
                  for secret in secrets if secret["type"] == "bootstrap.kubernetes.io/token"]
        return [token for token in tokens if token.get("description", "").endswith(machine)]

    def certified(self, name, group):
        stem = secrets.token_hex(6)
        self._issue(stem, f"/O={group}/CN={name}")
        return {"client-certificate-data": self._encoded(f"{stem}.crt"),
                "client-key-data": self._encoded(f"{stem}.key")}

    def stop_api_server(self):
        self._kill("kube-apiserver")

    def start_api_server(self):
        self._spawn("kube-apiserver", f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
                    "--bind-address=127.0.0.1", f"--secure-port={self.port}", "--advertise-address=127.0.0.1",
                    "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
                    "--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt",
                    "--service-account-issuer=https://kubernetes.default.svc",
                    "--service-account-key-file=server.crt", "--service-account-signing-key-file=server.key",
                    "--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
                    "--enable-bootstrap-token-auth", *self.api_server_flags)
        # Each probe makes it run every check, which slows its start.
        until("the API server to be ready", lambda: self._is_ready() or time.sleep(0.4), 300)

    def _start(self):
        self._certify("ca", "/CN=test-ca")
        self._issue("server", "/CN=kube-apiserver", "-addext", "subjectAltName=IP:127.0.0.1")
        self._issue("admin", "/O=system:masters/CN=admin")
        self.admin_kubeconfig.write_text(self.kubeconfig({"client-certificate-data": self._encoded("admin.crt"),
                                                          "client-key-data": self._encoded("admin.key")}))
        tls = ssl.create_default_context(cafile=self.folder / "ca.crt")
        tls.load_cert_chain(self.folder / "admin.crt", self.folder / "admin.key")
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}),
                                                   urllib.request.HTTPSHandler(context=tls))

        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._spawn("etcd", "--data-dir=etcd", "--unsafe-no-fsync", f"--listen-client-urls={client}",
                    f"--advertise-client-urls={client}", f"--listen-peer-urls={peer}",
                    f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}")
        self.start_api_server()
        until("the default namespace", lambda: self.request("GET", "/api/v1/namespaces/default"))
        if self._controllers:
            self._spawn("kube-controller-manager", f"--kubeconfig={self.admin_kubeconfig}", "--secure-port=0",
                        "--leader-elect=false", "--service-account-private-key-file=server.key",
                        f"--controllers={','.join(self._controllers)}", *self.controller_flags)

    def _is_ready(self):
        for name, process in self._processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
        try:
            with self._opener.open(self.url + "/readyz", timeout=5):
                return True
        except OSError:
            return False

    def _spawn(self, program, *flags):
        with (self.folder / f"{program}.log").open("a") as log:
            self._processes[program] = subprocess.Popen([program, *flags], cwd=self.folder, stdin=subprocess.DEVNULL,
                                                        stdout=log, stderr=log)

    def _kill(self, program):
        process = self._processes.pop(program)
        process.kill()
        process.wait()

    def _certify(self, stem, subject, *more):
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
                        "-subj", subject, "-keyout", f"{stem}.key", "-out", f"{stem}.crt", *more],
                       cwd=self.folder, check=True, capture_output=True)

    def _issue(self, stem, subject, *more):
        self._certify(stem, subject, "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE", *more)

    def _encoded(self, name):
        return base64.b64encode((self.folder / name).read_bytes()).decode()
