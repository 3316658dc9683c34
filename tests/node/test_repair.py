"""A dead kubelet: one that a reboot brings back, and one that is broken for good."""

from real_machine import RealMachine, timed

# Under emulation, a boot takes minutes.
FLAGS = ["--join-tokens=mint", "--configure-timeout=14m", "--unhealthy-after=30s", "--reboot-wait=5m"]
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def bring_up(machine):
    machine.provider.shard("create", machine.id)
    machine.reaches("IDLE")
    machine.joins("")


def deeds(machine):
    """What the provider did to the machine by itself, the earliest first."""
    return [entry["action"] for entry in reversed(machine.provider.admin("audit")) if entry["subject"] == machine.id]


def test_a_killed_kubelet_is_brought_back_by_a_reboot_and_a_broken_one_is_replaced(lab, cluster, start):
    provider = start("repair", *FLAGS, disk="baked")
    broken, killed = [RealMachine(lab, cluster, provider, slot) for slot in provider.free_slots()[:2]]
    bring_up(broken)
    broken.deploy_pod_that_fills_it(broken.listed()["allocatable"], may_move=True)
    broken.runs_its_pod()
    bring_up(killed)

    first_boot = killed.shell(BOOT_ID)
    killed.shell("systemctl kill --signal=KILL kubelet; systemctl stop kubelet; sync")
    timed("the killed kubelet's server is rebooted", lambda: deeds(killed) == ["reboot-server"])
    timed("its Node is Ready again", killed.is_ready)
    assert killed.shell(BOOT_ID) != first_boot
    timed("nothing needs attention", lambda: provider.admin("stuck")["stuck"] == [])

    broken.shell("systemctl mask --now kubelet; sync")
    timed("the broken kubelet's machine is DRAINING", lambda: broken.listed()["state"] == "DRAINING")
    timed("its id is retired", lambda: provider.describe(broken.id)["is_retired"])
    print(broken.timeline())
    assert deeds(broken) == ["reboot-server", "repair", "delete-server"]
    assert "kubelet log" in provider.describe(broken.id)["operations"][-1]["evidence"]
    assert cluster.node(broken.id) is None
    assert [server["name"] for server in lab.servers("repair")] == [killed.id]
    assert broken.id.removesuffix("g1") + "g2" in provider.free_slots()
    assert killed.listed()["state"] == "CONFIGURED" and deeds(killed) == ["reboot-server"]

    def running_on():
        return [pod["spec"].get("nodeName") for pod in broken.pods() if pod["status"]["phase"] == "Running"]

    timed("its pod runs on the other node", lambda: running_on() == [killed.id])
