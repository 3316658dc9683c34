"""A control plane that real nodes can join, as plain processes on loopback."""

import subprocess
from pathlib import Path

from kube import ControlPlane

CONFIG = """
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
# Nothing dials it, and kubeadm refuses a loopback address here.
localAPIEndpoint: {{advertiseAddress: 10.0.2.100}}
nodeRegistration: {{name: control-plane, criSocket: "unix:///run/containerd/containerd.sock"}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {version}
controlPlaneEndpoint: 127.0.0.1:6443
networking: {{podSubnet: 10.244.0.0/16}}
"""


class KubeadmCluster(ControlPlane):
    api_server_flags = ["--allow-privileged"]
    controller_flags = ["--cluster-signing-cert-file=ca.crt", "--cluster-signing-key-file=ca.key",
                        "--root-ca-file=ca.crt", "--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16",
                        "--flex-volume-plugin-dir=flex"]

    def __init__(self, folder):
        # Guests reach this port, and no other.
        super().__init__(folder, ["*", "bootstrapsigner", "tokencleaner"], port=6443)
        version = subprocess.check_output(["kubeadm", "version", "--output=short"], text=True)
        self.version = version.split("-")[0].strip()

    def _start(self):
        super()._start()
        self._spawn("kube-scheduler", f"--kubeconfig={self.admin_kubeconfig}", "--secure-port=0",
                    "--leader-elect=false")
        (self.folder / "kubeadm.yaml").write_text(CONFIG.format(version=self.version))
        self.kubeadm("init", "phase", "upload-config", "all", "--config=kubeadm.yaml")
        self.kubeadm("init", "phase", "bootstrap-token", "--config=kubeadm.yaml", "--skip-token-print")
        self.kubectl("apply", f"--filename={Path(__file__).parent}/network-plugin.yaml")

    def kubeadm(self, *arguments):
        command = ["kubeadm", *arguments, f"--kubeconfig={self.admin_kubeconfig}"]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def join_command(self):
        return self.kubeadm("token", "create", "--print-join-command")
