"""The lab made untidy, as users' projects are. Real Glance, Neutron and Nova are the judges."""

import json
import subprocess
from contextlib import ExitStack

import pytest
from fleet import ON_THE_LAB, calls, configure, create, drain, knobs, move, offerings, stuck
from harness import run, until


@pytest.fixture(autouse=True)
def brisk_guests(lab):
    with knobs(lab, build_seconds=0, boot_seconds=0, power_seconds=0):
        yield


class Project:
    """Makes things, and removes them afterwards."""

    def __init__(self, lab, cleanup):
        self.lab, self.cleanup = lab, cleanup

    def neutron(self, kind, **fields):
        path = f"/v2.0/{kind.replace('_', '-')}s"
        made = self.lab.call("network", "POST", path, {kind: fields})[kind]["id"]
        self.cleanup.callback(self.lab.call, "network", "DELETE", f"{path}/{made}")
        return made

    def image(self, name, **fields):
        """Another project's."""
        def glance(method, path, body=None):
            return self.lab.call("image", method, f"/v2/images{path}", body, who="admin")

        made = glance("POST", "", {"name": name, "visibility": "public", "disk_format": "raw",
                                   "container_format": "bare", **fields})["id"]
        self.cleanup.callback(glance, "DELETE", f"/{made}")
        glance("PUT", f"/{made}/file", bytes(1024))
        return made


@pytest.fixture
def project(lab):
    with ExitStack() as cleanup:
        yield Project(lab, cleanup)


@pytest.fixture
def offering(lab, owner, tmp_path):
    """The flags of a provider that offers one slot for each of these sets of fields."""
    def flags(*entries):
        whole = [{"flavor": flavor, "count": 1, **entry} for flavor, entry in zip(["b2-7", "c2-7", "b3-8"], entries)]
        return [*lab.flags(), *ON_THE_LAB, f"--provider={owner}", offerings(tmp_path, *whole)]

    return flags


def test_a_community_image_a_hidden_one_and_one_with_a_colon_all_boot(start, lab, project, offering):
    images = [project.image("anyone's", visibility="community"), project.image("old", os_hidden=True),
              project.image("k8s:1.34")]
    provider = start(*offering({"image": images[0]}, {"image": images[1]}, {"image": "k8s:1.34"}), env=lab.env())
    servers = [lab.nova("GET", f"/servers/{create(provider, machine)}")["server"] for machine in provider.free_slots()]
    assert {server["image"]["id"] for server in servers} == set(images)


def test_a_machine_is_configured_after_its_network_is_renamed(start, lab, project, offering):
    provider = start(*offering({"networks": ["Ext-Net", "private"], "ssh_network": "private"}), env=lab.env())
    [machine] = provider.free_slots()
    create(provider, machine)
    path = f"/v2.0/networks/{lab.env()['LAB_PRIVATE_NET_ID']}"
    project.cleanup.callback(lab.call, "network", "PUT", path, {"network": {"name": "private"}})
    lab.call("network", "PUT", path, {"network": {"name": "renamed"}})
    configure(provider, machine)
    assert provider.describe(machine)["address"].startswith("127.78.")


def two_groups_of_one_name(project):
    for _ in range(2):
        project.neutron("security_group", name="twins")
    return {"security_groups": ["twins"]}, {"security_groups": [{"name": "twins"}]}, 'are named "twins"'


def a_zone_that_does_not_exist(project):
    return {"availability_zone": "moon"}, {"availability_zone": "moon"}, '"moon"'


def an_image_that_the_flavor_cannot_hold(project):
    image = project.image("wide", min_disk=80)
    return {"image": "wide"}, {"imageRef": image}, "needs a disk of 80 GB"


def a_group_on_a_network_with_no_port_security(project):
    network = project.neutron("network", name="unguarded", port_security_enabled=False)
    project.neutron("subnet", network_id=network, cidr="127.79.0.0/24", ip_version=4, enable_dhcp=False)
    project.neutron("security_group", name="nodes")
    request = {"networks": [{"uuid": network}], "security_groups": [{"name": "nodes"}]}
    return {"networks": ["unguarded"], "security_groups": ["nodes"]}, request, "has no port security"


@pytest.mark.parametrize("stage", [two_groups_of_one_name, a_zone_that_does_not_exist,
                                   an_image_that_the_flavor_cannot_hold, a_group_on_a_network_with_no_port_security])
def test_doctor_reports_what_nova_refuses(lab, project, offering, owner, stage):
    fields, request, words = stage(project)
    done = run("doctor", *offering(fields), env=lab.env())
    assert done.returncode == 1 and words in done.stdout, done.stdout

    flavor = next(it["id"] for it in lab.nova("GET", "/flavors")["flavors"] if it["name"] == "b2-7")
    usual = {"name": owner, "flavorRef": flavor, "imageRef": lab.env()["LAB_IMAGE_ID"],
             "networks": [{"uuid": lab.env()["LAB_EXT_NET_ID"]}]}
    try:
        server = lab.nova("POST", "/servers", {"server": {**usual, **request}})["server"]["id"]
    except AssertionError as refusal:
        assert json.loads(str(refusal)).keys() & {"badRequest", "conflictingRequest"}
    else:
        project.cleanup.callback(lab.nova, "DELETE", f"/servers/{server}")
        until("Nova to give up", lambda: lab.nova("GET", f"/servers/{server}")["server"]["status"] == "ERROR")


def test_an_offering_is_withdrawn_while_the_default_group_is_open(start, lab, project, offering):
    [default] = lab.call("network", "GET", "/v2.0/security-groups?name=default")["security_groups"]
    rule = project.neutron("security_group_rule", security_group_id=default["id"], direction="ingress")
    provider = start(*offering({}), "--reconcile-interval=2s", env=lab.env())
    until("the finding", lambda: "open-security-group" in stuck(provider))
    assert provider.free_slots() == []
    lab.call("network", "DELETE", f"/v2.0/security-group-rules/{rule}")
    until("its slot", provider.free_slots)


def host_key(lab, address):
    scan = ["ssh-keyscan", "-t", "ed25519", "-p", lab.ssh_port, address]
    return subprocess.run(scan, text=True, capture_output=True, check=True).stdout


def test_a_server_keeps_no_key_from_its_user_data_and_no_disk_from_another_cluster(start, lab, offering):
    provider = start(*offering({}), env=lab.env())
    [machine] = provider.free_slots()
    server = create(provider, machine)
    address = provider.describe(machine)["address"]

    def has_its_own_key():
        return host_key(lab, address).split()[2] not in (lab.guest(server) / "user-data").read_text()

    assert has_its_own_key()
    configure(provider, machine)
    lab.shell(address, "touch /var/tmp/of-prod")
    drain(provider, machine)
    configure(provider, machine)
    assert "of-prod" in lab.shell(address, "ls /var/tmp")

    drain(provider, machine)
    assert move(provider, "configure", machine, "CONFIGURED", "--cluster=staging")["host"]["ref"] == server
    assert "of-prod" not in lab.shell(address, "ls /var/tmp") and has_its_own_key()
    assert calls(lab, server, "bootstrap") == [["prod"], ["prod"], ["staging"]]
