import functools
import http.server
import os
import ssl
import threading
from pathlib import Path

import pytest
from harness import Lab, Provider, run
from kubeadm_cluster import KubeadmCluster

BUILT = Path(os.environ["NODE_DIR"])
OFFERINGS = """
- flavor: d2-2
  count: 20
  labels: {team: batch%s}
"""


class Repository(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def lab():
    """With a flavor of the guests' size, and the repository that they take for pkgs.k8s.io."""
    lab = Lab()
    lab.nova("POST", "/flavors", {"flavor": {"name": "d2-2", "vcpus": 1, "ram": 2000, "disk": 25}}, who="admin")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(BUILT / "repository.crt", BUILT / "repository.key")
    handler = functools.partial(Repository, directory=BUILT / "repository")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 8443), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lab
        server.shutdown()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with KubeadmCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def start(lab, cluster, tmp_path):
    """Starts a provider as the README does. Its servers are deleted afterwards."""
    started = {}
    (tmp_path / "kubeconfigs").mkdir()
    kubeconfig = cluster.admit_provider("provider", "node", "join-tokens")
    # To the provider, another name is another cluster.
    for name in ("prod", "staging"):
        (tmp_path / f"kubeconfigs/{name}.yaml").write_text(kubeconfig)
    minor = cluster.version.rpartition(".")[0]
    (tmp_path / "user-data.yaml").write_text(run("user-data", "--kubernetes", minor, check=True).stdout)

    def start_one(name, *flags, disk, more_labels=""):
        (lab.folder / "image").unlink(missing_ok=True)
        (lab.folder / "image").symlink_to(BUILT / f"{disk}.raw")
        (tmp_path / f"{name}.yaml").write_text(OFFERINGS % more_labels)
        started[name] = Provider(tmp_path, [
            *lab.flags(), "--price-refresh=0", f"--provider={name}", f"--state={tmp_path}/{name}",
            f"--offerings={tmp_path}/{name}.yaml", f"--base-user-data={tmp_path}/user-data.yaml",
            f"--kubeconfig-dir={tmp_path}/kubeconfigs", *flags], lab.env())
        return started[name].wait_until_serving()

    yield start_one
    for name, provider in started.items():
        provider.stop()
        print("".join(line for line in provider.log().splitlines(True) if "level=INFO" not in line))
        for server in lab.servers(name):
            lab.nova("DELETE", f"/servers/{server['id']}")
