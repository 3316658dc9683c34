"""The reference page and the offerings schema say what the binary does."""

import json
import re

import jsonschema
import pytest
import yaml
from harness import ROOT, run

PAGE = (ROOT / "docs/configuration.md").read_text()
SCHEMA = json.loads((ROOT / "deploy/offerings.schema.json").read_text())
EXAMPLE = ROOT / "deploy/offerings.example.yaml"

GOOD = [
    {"max_age": "30d"},
    {},
    {"flavor": "B2-7", "region": "gra11"},
    {"region": None, "labels": None, "networks": None},
    {"count": "10"},
    {"count": 0},
    *({"capacity_type": word} for word in ("on_demand", "on-demand", "OnDemand", "ON_DEMAND", "")),
    {"resources": {"cpu": 0.5, "memory": "1.5Gi", "ephemeral-storage": "10G", "nvidia.com/gpu": 1}},
    {"reserved": {"cpu": "250m", "memory": "512Mi"}},
    {"allocatable": {"hugepages-2Mi": "512Mi", "pods": 250, "nvidia.com/gpu": 0}},
    {"zone": "nova", "availability_zone": "nova:host-1"},
    {"startup_taints": ["node.cilium.io/agent-not-ready", "setup=true:NoSchedule"]},
    {"labels": {"example.com/tier": 1, "spare": True, "empty": ""}},
    {"networks": ["a", "b"], "ssh_network": "b"},
    {"boot_volume": {"size_gb": "50"}},
    {"create_timeout": "1h30m"},
    {"user_data": "gpu.yaml", "ssh_user": "cloud-user"},
    {"name": "Debian_12", "warm": "1", "price": "$0.05"},
    {"capacity_type": "Reserved", "price": 0},
    {"availability_zones": ["eu-west-par-a", "eu-west-par-b"]},
    {"name": None, "warm": None, "price": None, "availability_zones": None},
]
# The first field of each is the one that the message must name.
BAD = [
    {"max_age": "6m"}, {"max_age": 30},
    {"flavor": None},
    {"flavor": "b2 7"},
    {"region": "GRA11, SBG5"},
    {"region": ["GRA11"]},
    *({"count": count} for count in (None, -1, 1.5, "ten", 1_000_001)),
    {"capacity_type": "spot"},
    {"lables": {"team": "batch"}},
    *({"resources": {"memory": size}} for size in ("2GB", "2 Gi", "512m", 2)),
    {"resources": {"cpu": -1}},
    {"resources": {"ram": "2Gi"}},
    {"reserved": {"pods": 1}},
    {"labels": {"team": "two words"}},
    {"labels": {"Example.com/team": "batch"}},
    {"labels": {"team": "x" * 64}},
    {"labels": {"topology.kubernetes.io/zone": "a"}},
    {"labels": {"kubernetes.io/hostname": "a"}},
    {"allocatable": {"memory": "2GB"}},
    {"zone": "two words"},
    {"startup_taints": ["two words"]},
    {"startup_taints": "setup"},
    {"labels": ["team=batch"]},
    {"networks": "Ext-Net"},
    {"networks": ["a", "a"]},
    {"boot_volume": {}},
    {"ssh_network": "private"},
    {"boot_volume": {"type": "classic"}},
    {"boot_volume": {"size_gb": 50, "iops": 1}},
    {"user_data": "#cloud-config\n"},
    {"ssh_user": "two words"},
    {"create_timeout": 600},
    {"name": "two words"},
    *({"warm": warm} for warm in (-1, 0.5, True)),
    *({"price": price} for price in (-1, "0,05", "5 EUR")),
    *({"availability_zones": zones} for zones in ([], "a", ["a", "a"], ["a b"])),
    {"availability_zones": ["a"], "zone": "b"},
]


def flags_in_help(*command):
    """Each flag's default, or None, and its variable."""
    entries = re.split(r"^ +(?:-\w, )?--(?=[a-z])(?<! {7}--)", run(*command, "--help").stdout, flags=re.M)[1:]
    flags = {}
    for entry in entries:
        text = " ".join(entry.split())
        default, variable = re.search(r"\[default: (.*?)\]", text), re.search(r"\[env: (\w+)\]", text)
        flags[re.match(r"[a-z0-9-]+", text)[0]] = default and default[1], variable and variable[1]
    return {name: about for name, about in flags.items() if name not in ("help", "version")}


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def doctor(path):
    return run("doctor", "--use-fake-backend", "--region=GRA11", "--price-refresh=0", f"--offerings={path}")


def verdicts(document, folder):
    path = folder / "offerings.json"
    path.write_text(json.dumps(document, indent=2))
    return jsonschema.Draft7Validator(SCHEMA).is_valid(document), doctor(path)


def test_the_page_and_the_help_have_the_same_flags_and_defaults():
    rows = re.findall(r"^\| `--([a-z0-9-]+)[^`]*` \|([^|]*)\|", section("Flags"), re.M)
    documented = [(name, default.strip().replace("`", "") or None) for name, default in rows]
    assert sorted(documented) == sorted((name, default) for name, (default, _) in flags_in_help().items())


def test_every_flag_has_the_variable_that_the_rule_gives():
    for name, (_, variable) in flags_in_help().items():
        assert variable == "BIGFLEET_OVH_" + name.upper().replace("-", "_")


@pytest.mark.parametrize("page", ["configuration", "migration"])
def test_the_pages_mention_no_flag_that_does_not_exist(page):
    commands = [[], ["init"], ["import"], ["export"], ["retire"], ["configure"], ["user-data"]]
    known = {"help", "flag"}.union(*(flags_in_help(*command) for command in commands))
    assert set(re.findall(r"--([a-z][a-z0-9-]*)", (ROOT / f"docs/{page}.md").read_text())) - known == set()


def test_the_page_the_schema_and_the_binary_have_the_same_fields(tmp_path):
    _, done = verdicts([{"flavor": "b2-7", "count": 1, "zzz": 1}], tmp_path)
    fields = set(re.search("the fields are (.*)", done.stdout)[1].split(", "))
    assert SCHEMA["items"]["properties"].keys() == fields
    assert set(re.findall(r"^\| `(\w+)` \|", section("Offerings"), re.M)) == fields


def test_the_example_is_valid_and_draws_no_warning():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    jsonschema.validate(yaml.safe_load(EXAMPLE.read_text()), SCHEMA)
    done = doctor(EXAMPLE)
    assert done.returncode == 0 and "no replica fits" not in done.stdout, done.stdout


@pytest.mark.parametrize("fields", GOOD, ids=str)
def test_the_schema_and_the_binary_accept_a_good_offering(fields, tmp_path):
    is_valid, done = verdicts([{"flavor": "b2-7", "count": 1, **fields}], tmp_path)
    assert (is_valid, done.returncode) == (True, 0), done.stdout


@pytest.mark.parametrize("fields", BAD, ids=str)
def test_the_schema_and_the_binary_refuse_a_bad_offering(fields, tmp_path):
    is_valid, done = verdicts([{"flavor": "b2-7", "count": 1, **fields}], tmp_path)
    assert (is_valid, done.returncode) == (False, 1), done.stdout
    assert re.search(rf"line \d+: {next(iter(fields))}", done.stdout)


@pytest.mark.parametrize("document", [None, [], ["b2-7"], {"flavor": "b2-7", "count": 1}], ids=str)
def test_the_schema_and_the_binary_refuse_what_is_no_list_of_offerings(document, tmp_path):
    is_valid, done = verdicts(document, tmp_path)
    assert (is_valid, done.returncode) == (False, 1), done.stdout


def test_a_bad_entry_is_reported_at_its_own_line(tmp_path):
    path = tmp_path / "offerings.yaml"
    path.write_text("- flavor: b2-7\n  count: 1\n- c2-7\n")
    assert "line 3:" in doctor(path).stdout
