"""Runs a module's scenarios side by side, since they mostly wait."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
from harness import QUICK, Provider, user_data
from kube_cluster import Cluster
from kube_machine import Machine

WAYS = ("api", "kubectl")
# Making a server is the lab's dearest work, so most scenarios take turns on this many.
LOANS = 5
# Each poll of a node starts kubectl, each of the cloud lists every server, and a busy machine outlasts a quick lease.
PACE = ["--time-scale=2", "--retry-max=2s", "--lease=10s", "--reconcile-interval=0", "--keep-failed=0",
        "--cool-down=1s", "--shard-notice=1s"]


def scenario(*ways):
    """Makes a test of `body(stage)` for each way. The test only collects the result."""
    def as_test(body):
        @pytest.mark.parametrize("way", ways)
        def test(outcomes, way):
            outcomes[body, way].result()

        test.body = body
        return test

    return as_test


def blocked_drain(cluster, machine):
    """Starts a Drain, and waits until a budget visibly holds its one remaining pod."""
    pod = cluster.run_protected_pod(machine.node, "db")
    cluster.run_pod(machine.node, "web")
    machine.drain()
    machine.waits_because("1 pod remains", f"default/{pod} (disruption budget {pod} allows 0)")
    assert cluster.is_cordoned(machine.node)
    return pod


class World:
    """What the scenarios share."""

    def __init__(self, lab, folder, cleanup, needs_second_cluster):
        self.lab, self.folder, self.cleanup = lab, folder, cleanup
        self.owner, self._lock, self._taken = f"k{secrets.token_hex(2)}", threading.Lock(), set()
        self.loans, self.spares = threading.Semaphore(LOANS), []
        self.kubeconfigs = folder / "kubeconfigs"
        self.kubeconfigs.mkdir()
        (folder / "user-data").write_text(user_data())
        (folder / "offerings.yaml").write_text("- {flavor: b2-7, count: 30}\n")
        cleanup.callback(self._delete_servers)
        self.cluster = self._start_cluster("main")
        # It starts now, since a first start is slow once the scenarios are running.
        self.second_cluster = self._start_cluster("second") if needs_second_cluster else None
        self.patient = self.start_provider("patient", "--time-scale=1")
        # A deadline that is meant to pass must still leave a busy machine time to reach the step under test.
        self.short_configure = self.start_provider("short-configure", "--configure-timeout=45s")
        self.short_drain = self.start_provider("short-drain", "--drain-timeout=45s", "--reconcile-interval=15s")

    def create(self, provider):
        with self._lock:
            name = min(set(provider.free_slots()) - self._taken)
            self._taken.add(name)
        return Machine(self.lab, provider, name)

    def _start_cluster(self, name):
        cluster = self.cleanup.enter_context(Cluster(self.folder / name))
        self.give_kubeconfig(f"{name}-api", cluster.providers_kubeconfig)
        return cluster

    def give_kubeconfig(self, cluster_id, text):
        draft = self.kubeconfigs / f".{cluster_id}"
        draft.write_text(text)
        draft.rename(self.kubeconfigs / f"{cluster_id}.yaml")

    def start_provider(self, name, *flags, env=None):
        offerings = f"--offerings={self.folder}/offerings.yaml"
        settings = dict(flag.split("=", 1) for flag in [offerings, *QUICK, *PACE, *flags])
        provider = Provider(self.folder, [
            *self.lab.flags(), *map("=".join, settings.items()),
            # A new disk would lack what `furnish` put there in cloud-init's place.
            "--reuse-disks", f"--provider={self.owner}-{name}",
            f"--base-user-data={self.folder}/user-data", f"--kubeconfig-dir={self.kubeconfigs}",
        ], {**self.lab.env(), **(env or {})})
        self.cleanup.callback(provider.stop)
        return provider.wait_until_serving()

    def _delete_servers(self):
        for server in self.lab.servers(self.owner):
            self.lab.nova("DELETE", f"/servers/{server['id']}")


class Stage:
    """One scenario's view of the world."""

    def __init__(self, world, way):
        self.world, self.way, self.cluster, self.lab = world, way, world.cluster, world.lab
        self._machines, self._borrowed = [], ExitStack()

    def machine(self, provider=None, way=None):
        """An IDLE one: new from that provider, or else one that an earlier scenario may have used."""
        machine = None
        if not provider:
            self._borrowed.enter_context(self.world.loans)
            with suppress(IndexError):
                machine = self.world.spares.pop()
        machine = machine or self.world.create(provider or self.world.patient)
        self._machines.append(machine)
        machine.furnish(way or self.way)
        return machine

    def member(self, provider=None, way=None):
        """A CONFIGURED one."""
        machine = self.machine(provider, way)
        machine.join(self.cluster)
        return machine

    def each_way(self, make):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(make, WAYS))

    def play(self, body):
        with self._borrowed:
            try:
                body(self)
            except Exception as error:
                with suppress(OSError):
                    error.add_note("\n\n".join(machine.history() for machine in self._machines))
                raise
            for machine in self._machines:
                if machine.provider is self.world.patient and not machine.is_retired():
                    self._hand_on(machine)

    def _hand_on(self, machine):
        if machine.is_in("CONFIGURED"):
            machine.drain()
            machine.reaches("IDLE")
        if machine.is_in("IDLE"):
            self.cluster.forget(machine.node)
            self.world.spares.append(machine)


@contextmanager
def playing(tests, lab, folder):
    """Starts the scenarios behind those tests, and gives a future for each."""
    chosen = [(test.function.body, test.callspec.params["way"]) for test in tests]
    # The world ends first, so that an interrupted run's scenarios fail and do not go on.
    with ThreadPoolExecutor(len(chosen)) as pool, ExitStack() as cleanup:
        world = World(lab, folder, cleanup, getattr(tests[0].module, "NEEDS_SECOND_CLUSTER", False))
        yield {(body, way): pool.submit(Stage(world, way).play, body) for body, way in chosen}
