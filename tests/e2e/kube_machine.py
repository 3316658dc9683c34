"""A machine in the lab whose guest has the files of deploy/node, and the real kubectl."""

import os
import shlex
import shutil
import time

import yaml
from harness import until, user_data

TOKEN = "abcdef.0123456789abcdef"
CA_HASH = "sha256:" + "5e" * 32
JOIN_COMMAND = f"kubeadm join 127.0.0.1:6443 --token {TOKEN} --discovery-token-ca-cert-hash {CA_HASH} \n"
# Generous, since many scenarios share a small machine.
PATIENCE = 300

# /lab is the guest's record folder. A guest has no journal, and its network is the host's.
STAND_INS = {
    "cloud-init": "",
    "journalctl": "echo 'kubelet: network plugin is not ready'",
    "ip": "echo 'default via 192.0.2.1 dev ens3'; echo 'default via 198.51.100.1 dev ens4'",
    "iptables-save": "",
    "ip6tables-save": "",
    "nft": "",
    "kubeadm": """
case $1 in
join) cp "$3" /lab/join.yaml
      [ -e /lab/kubelet.conf ] || { echo 'the token has expired'; exit 1; }
      install -D /lab/kubelet.conf /etc/kubernetes/kubelet.conf ;;
reset) rm /etc/kubernetes/kubelet.conf ;;
*) exit 0 ;;
esac
env >"/lab/$1.env"
echo "$1" >>/lab/kubeadm.calls
""",
}


def eventually(what, probe):
    """Probes less often than `until`, to leave the processor to the provider."""
    return until(what, lambda: probe() or time.sleep(0.7), PATIENCE)


class Machine:
    def __init__(self, lab, provider, name):
        self.lab, self.provider, self.id, self.node = lab, provider, name, name
        provider.shard("create", name)
        self.reaches("IDLE")
        described = self.describe()
        self.server, self.address = described["machine"]["server"], described["address"]
        self.record = lab.guest(self.server) / "record"
        kubectl = os.path.realpath(shutil.which("kubectl"))
        try:
            os.link(kubectl, self.record / "kubectl")
        except OSError:
            shutil.copy(kubectl, self.record / "kubectl")

    def furnish(self, way):
        """Does what cloud-init would, which the lab does not run, and forgets any earlier scenario.

        `way` is "api" or "kubectl": whether the provider has a kubeconfig for the clusters that this joins.
        """
        self.way, self._since = way, self.describe()["now"]
        for name in ("kubelet.conf", "kubeadm.calls", "join.env", "join.yaml", "reset.env"):
            (self.record / name).unlink(missing_ok=True)
        files = {file["path"]: file["content"] for file in yaml.safe_load(user_data())["write_files"]}
        files.update({f"/usr/local/bin/{name}": f"#!/bin/sh\n{body}\n" for name, body in STAND_INS.items()})
        self.shell("ln -sf /lab/kubectl /usr/bin/kubectl\n" + "".join(
            f"printf %s {shlex.quote(text)} >{path}; chmod 755 {path}\n" for path, text in files.items()))

    def shell(self, script):
        """Runs it in the guest, as root."""
        return self.lab.shell(self.address, script)

    def configure(self, cluster, name=None, can_join=True, blob=JOIN_COMMAND):
        if can_join:
            # Where the provider has a kubeconfig, the node's own credentials are useless, to show that they are spare.
            user = (f"system:node:{self.node}", "system:nodes") if self.way == "kubectl" else ("nobody", "nobody")
            (self.record / "kubelet.conf").write_text(cluster.kubeconfig(cluster.certified(*user)))
        self.provider.shard("configure", self.id, f"--cluster={name or f'{cluster.folder.name}-{self.way}'}",
                            "--blob-file=-", input=blob)

    def join(self, cluster):
        """Configures it, and has its Node be Ready as soon as the hook has run."""
        joins = self.kubeadm_calls().count("join")
        self.configure(cluster)
        eventually("the hook", lambda: self.kubeadm_calls().count("join") > joins or self.is_in("CONFIGURED"))
        cluster.report(self.node, self.server)
        self.reaches("CONFIGURED")

    def drain(self, grace=30):
        self.provider.shard("drain", self.id, f"--grace={grace}")

    def kubeadm_calls(self):
        calls = self.record / "kubeadm.calls"
        return calls.read_text().split() if calls.exists() else []

    def has_server(self):
        # Nova can show a server as DELETED for a moment before its 404.
        reply = self.lab.nova("GET", f"/servers/{self.server}")
        return reply is not None and reply["server"]["status"] != "DELETED"

    def describe(self):
        return self.provider.describe(self.id)

    def is_in(self, state):
        now = self.describe()["machine"]
        assert now["state"] != "FAILED" or state == "FAILED", now["last_error"]
        return now if now["state"] == state else None

    def reaches(self, state):
        return eventually(f"{self.id} to be {state}", lambda: self.is_in(state))

    def is_retired(self):
        return self.describe()["is_retired"]

    def waits_because(self, *words):
        """Waits until its current operation gives a reason with all of those words."""
        def reason():
            operation = self.describe()["operations"][-1]
            text = (operation["position"]["waiting"] or {}).get("text", "")
            assert not operation["ended"], f"{operation['workflow']} ended, and never waited for {words}"
            return all(word in text for word in words)

        eventually(f"{self.id} to say {words}", reason)

    def history(self):
        return "\n".join(f"{operation['workflow']} {event['step']} {event['what']}: {event.get('detail', '')}"
                         for operation in self.describe()["operations"] if operation["accepted"] >= self._since
                         for event in operation["history"])
