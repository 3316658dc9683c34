"""Does a kubelet's part: runs a pod's container, with the real binary, as its spec says.

The image is this machine's /usr and the Dockerfile's user. A pod has a loopback address in place of a network.
"""

import os
import re
import secrets
import shlex
import subprocess
import urllib.error
from pathlib import Path

from harness import BINARY, LOCAL, ROOT, Provider, until

PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
HOME = re.search(r"echo 'nonroot:.*::(.*):.*' >>/etc/passwd", DOCKERFILE)[1]


def project(folder, files, mode, group):
    """Writes a Secret's files as a kubelet does: root's, readable by the pod's group, and behind links."""
    version = folder / f"..{secrets.token_hex(4)}"
    version.mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
        os.chown(version / name, 0, group)
        (version / name).chmod(mode)
        (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data").symlink_to(version.name)


class Node:
    """Holds what outlives a pod: Secrets and claims."""

    def __init__(self, folder):
        self.folder, self.secrets, self.pods = Path(folder), {}, []

    def start(self, objects, deployment):
        self.pods.append(Pod(self, objects, objects[deployment]["spec"]["template"]["spec"]))
        return self.pods[-1]


class Pod(Provider):
    def __init__(self, node, objects, spec):
        self.node, self.objects, self.spec, [self.container] = node, objects, spec, spec["containers"]
        self.ip = "127.88." + ".".join(str(1 + secrets.randbelow(254)) for _ in range(2))
        self.folder, self.group = node.folder / self.ip, spec["securityContext"]["fsGroup"]
        self.ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        home = HOME if spec["securityContext"]["runAsUser"] else "/root"
        self.env = {"PATH": PATH, "HOME": home, **{it["name"]: self._value(it) for it in self.container["env"]}}
        self._project_files()
        self._setup = self._lay_out_root()
        self.log_path = self.folder / "log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(self._inside(["bigfleet-ovh", *self.container["args"]]), env=self.env,
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def exec(self, *command):
        return subprocess.run(self._inside(command), env=self.env, input="", text=True, capture_output=True,
                              timeout=120)

    def passes(self, probe):
        assert self.process.poll() is None, self.log()
        target = self.container[probe]["httpGet"]
        try:
            with LOCAL.open(f"http://{self.ip}:{self.ports[target['port']]}{target['path']}", timeout=10):
                return True
        except (urllib.error.URLError, ConnectionError):
            return False

    def wait_until_ready(self):
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            until(f"the {probe} to pass", lambda: self.passes(probe))
        return self.wait_until_serving()

    def _project_files(self):
        for volume in self.spec["volumes"]:
            folder = self.folder / "volumes" / volume["name"]
            if source := volume.get("secret"):
                files = self.node.secrets[source["secretName"]]
                if "items" in source:
                    files = {item["path"]: files[item["key"]] for item in source["items"]}
                project(folder, files, source["defaultMode"], self.group)
            elif source := volume.get("configMap"):
                project(folder, self._named("ConfigMap", source["name"])["data"], 0o644, self.group)

    def _named(self, kind, name):
        [found] = [it for it in self.objects.values() if (it["kind"], it["metadata"]["name"]) == (kind, name)]
        return found

    def _value(self, variable):
        if "valueFrom" in variable:
            source = variable["valueFrom"]["secretKeyRef"]
            return self.node.secrets[source["name"]][source["key"]]
        if variable["name"] == "BIGFLEET_OVH_SHARD":
            return variable["value"].replace("=:", f"={self.ip}:")
        is_any_address = variable["name"].endswith("ADDR") and variable["value"].startswith(":")
        return self.ip * is_any_address + variable["value"]

    def _source(self, name):
        [volume] = [it for it in self.spec["volumes"] if it["name"] == name]
        folder = self.folder / "volumes" / name
        if claim := volume.get("persistentVolumeClaim"):
            folder = self.node.folder / self._named("PersistentVolumeClaim", claim["claimName"])["metadata"]["name"]
        if not folder.exists():
            folder.mkdir(parents=True)
            os.chown(folder, 0, self.group)
            folder.chmod(0o2775)
        return folder

    def _lay_out_root(self):
        """Gives the shell commands that mount it."""
        root = self.folder / "root"
        for name in ("etc", "dev", "proc", "root"):
            (root / name).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        for line, name in re.findall(r"echo '(.*)' >>/(etc/\w+)", DOCKERFILE):
            (root / name).write_text(line + "\n")
        for name in re.findall(r"touch /(\S+)", DOCKERFILE):
            (root / name).touch()
        (self.folder / "shm").mkdir()
        (self.folder / "shm").chmod(0o1777)
        (self.folder / "bin").mkdir()
        (self.folder / "bin/bigfleet-ovh").touch()

        binds = [("/usr", "/usr", "ro"), (self.folder / "bin", "/usr/local/bin", "ro"),
                 (self.folder / "shm", "/dev/shm", "rw")]
        binds += [(self._source(it["name"]), it["mountPath"], "ro" if it.get("readOnly") else "rw")
                  for it in self.container["volumeMounts"]]
        commands = [["mount", "--bind", root, root], ["mount", "--rbind", "/dev", root / "dev"],
                    ["mount", "--rbind", "/proc", root / "proc"]]
        commands += [["mount", "--mkdir", "--bind", "-o", access, source, f"{root}{target}"]
                     for source, target, access in binds]
        commands.append(["mount", "--bind", "-o", "ro", BINARY, root / "usr/local/bin/bigfleet-ovh"])
        if self.container["securityContext"]["readOnlyRootFilesystem"]:
            commands.append(["mount", "-o", "remount,bind,ro", root])
        return "\n".join(shlex.join(map(str, command)) for command in commands)

    def _inside(self, command):
        who = self.spec["securityContext"]
        return ["unshare", "--mount", "sh", "-ec", self._setup + '\nexec "$@"', "-", "chroot", self.folder / "root",
                "setpriv", f"--reuid={who['runAsUser']}", f"--regid={who['runAsGroup']}", f"--groups={self.group}",
                "--no-new-privs", "--bounding-set=-all", "--inh-caps=-all", *command]
