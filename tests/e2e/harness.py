"""Runs the real binary, and reaches the OpenStack lab, as a user would."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("BIGFLEET_OVH", str(ROOT / "target/debug/bigfleet-ovh"))
BARE_ENV = {"PATH": os.environ["PATH"]}
# Shrinks the provider's own waits, and turns the price catalogue off.
QUICK = ["--time-scale=0.2", "--retry-min=200ms", "--retry-max=1s", "--lease=3s", "--price-refresh=0"]
# The real backend, with no certificates and, unless a test names one, no store.
UNGUARDED = ["--allow-unauthenticated", "--state-in-memory"]
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(what, probe, seconds=90):
    """Waits for `probe` to give something true, and returns it."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited {seconds}s for {what}"
        time.sleep(0.1)
    return found


def run(*arguments, env=None, **more):
    return subprocess.run([BINARY, *map(str, arguments)], env={**BARE_ENV, **(env or {})}, text=True,
                          capture_output=True, timeout=120, **{"input": "", **more})


def user_data():
    return run("user-data", "--kubernetes", "v1.34", check=True).stdout


class Provider:
    """One process, on free loopback ports."""

    def __init__(self, folder, flags, env=None):
        self.log_path = Path(folder) / f"provider-{time.monotonic_ns()}.log"
        ports = ["--addr=127.0.0.1:0", "--metrics-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0"]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([BINARY, *ports, *map(str, flags)], env={**BARE_ENV, **(env or {})},
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_until_serving(self):
        def serving():
            assert self.process.poll() is None, self.log()
            return re.search(r"msg=serving (.*)\n", self.log())

        fields = dict(re.findall(r"(\w+)=(\S+)", until("the provider to serve", serving)[1]))
        self.addr, self.admin_addr, self.metrics_addr = map(fields.get, ("addr", "admin_addr", "metrics_addr"))
        self._token_file = fields.get("admin_token_file")
        return self

    def log(self):
        return self.log_path.read_text()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(60)

    def _json(self, arguments, **more):
        done = run(*arguments, "--json", **more)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def shard(self, *arguments, **more):
        """`list`, `get`, `create`, `configure`, `drain` or `delete`, over gRPC."""
        return self._json([*arguments, "--addr", self.addr], **more)

    def admin(self, *arguments):
        """`stuck`, `describe`, `retire` and the other operator's commands."""
        return self._json([*arguments, "--admin-addr", self.admin_addr])

    def describe(self, machine):
        url = f"http://{self.admin_addr}/api/v1/machines/{machine}"
        headers = {"Authorization": f"Bearer {Path(self._token_file).read_text()}"} if self._token_file else {}
        with LOCAL.open(urllib.request.Request(url, headers=headers)) as reply:
            return json.load(reply)

    def finding(self, code):
        return next((finding for finding in self.admin("stuck")["stuck"] if finding["code"] == code), None)

    def free_slots(self):
        return [machine["id"] for machine in self.shard("list", "--state=SPECULATIVE")]

    def reaches(self, machine, state, seconds=90):
        def arrived():
            now = self.shard("get", machine)
            assert now["state"] != "FAILED" or state == "FAILED", now["last_error"]
            return now if now["state"] == state else None

        return until(f"{machine} to be {state}", arrived, seconds)


class Lab:
    """The lab in $LAB_DIR, which `./dev e2e` starts."""

    def __init__(self):
        self.folder = Path(os.environ["LAB_DIR"])
        self.ssh_port = re.search(r"SSH_PORT=(\d+)", (self.folder / "etc/settings").read_text())[1]
        self._sessions = {}

    def env(self, who="user"):
        words = shlex.split((self.folder / f"etc/{who}.env").read_text())
        return dict(word.split("=", 1) for word in words if "=" in word)

    def flags(self):
        return ["--region=GRA11", "--image=Ubuntu 24.04", "--key-name=lab", f"--ssh-key={self.env()['LAB_SSH_KEY']}",
                f"--ssh-port={self.ssh_port}", *UNGUARDED]

    def guest(self, server):
        return self.folder / "guests" / server

    def ssh(self, address):
        """The command that signs in to a guest."""
        options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes", "IdentitiesOnly=yes"]
        return ["ssh", "-F", "none", *(f"-o{option}" for option in options), "-p", self.ssh_port,
                "-i", self.env()["LAB_SSH_KEY"], f"ubuntu@{address}"]

    def shell(self, address, script):
        """Runs it in a guest, as root."""
        done = subprocess.run([*self.ssh(address), "sudo sh -e"], input=script, text=True, capture_output=True,
                              timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def session(self, who):
        if who not in self._sessions:
            env, domain = self.env(who), {"name": "Default"}
            user = {"name": env["OS_USERNAME"], "password": env["OS_PASSWORD"], "domain": domain}
            project = {"name": env.get("OS_TENANT_NAME") or env["OS_PROJECT_NAME"], "domain": domain}
            auth = {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}
            request = urllib.request.Request(env["OS_AUTH_URL"].rstrip("/") + "/auth/tokens",
                                             json.dumps({"auth": auth}).encode(), {"Content-Type": "application/json"})
            with LOCAL.open(request) as reply:
                urls = {entry["type"]: endpoint["url"] for entry in json.load(reply)["token"]["catalog"]
                        for endpoint in entry["endpoints"] if endpoint["region"] == "GRA11"}
                self._sessions[who] = urls, reply.headers["X-Subject-Token"]
        return self._sessions[who]

    def nova(self, method, path, body=None, who="user"):
        return self.call("compute", method, path, body, who)

    def call(self, service, method, path, body=None, who="user"):
        """The reply's JSON; None for a 404 or an empty reply. The body is JSON, unless it is bytes."""
        urls, token = self.session(who)
        kind = "application/octet-stream"
        if not isinstance(body, bytes):
            kind, body = "application/json", body and json.dumps(body).encode()
        request = urllib.request.Request(urls[service] + path, body, method=method,
                                         headers={"Content-Type": kind, "X-Auth-Token": token})
        try:
            with LOCAL.open(request) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise AssertionError(error.read().decode()) from error

    def servers(self, provider):
        """Those whose machine's id begins with that --provider."""
        return [server for server in self.nova("GET", "/servers/detail")["servers"]
                if server["metadata"].get("bigfleet-machine-id", "").startswith(provider)
                and server["status"] != "DELETED"]
