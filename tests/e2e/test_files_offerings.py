"""An offerings file may lean on one anchor, and a character that cannot be seen is named."""

import pytest
from harness import run


def doctor(folder, text):
    (folder / "offerings.yaml").write_text(text)
    return run("doctor", "--use-fake-backend", "--price-refresh=0", "--offerings=offerings.yaml", cwd=folder)


@pytest.mark.parametrize("first, use", [
    ("- {flavor: b2-7, count: 1, region: R0, labels: &it {team: web}}", "flavor: b2-7, count: 1, labels: *it"),
    ("- &it {flavor: b2-7, count: 1, region: R0}", "<<: *it"),
], ids=["alias", "merge-key"])
def test_an_anchor_can_be_used_150_times(first, use, tmp_path):
    done = doctor(tmp_path, first + "".join(f"\n- {{{use}, region: R{number}}}" for number in range(1, 151)))
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("line, name", [
    ("\tcount: 1", "tab"),
    (" \tcount: 1", "tab"),
    ("  \tcount: 1", "tab"),
    ("\u00a0\u00a0count: 1", "no-break space"),
    ("  count:\u00a01", "no-break space"),
    ("  count:\u202f1", "no-break space"),
])
def test_an_unseen_character_is_refused_by_name(line, name, tmp_path):
    done = doctor(tmp_path, f"- flavor: b2-7\n  region: GRA11\n{line}\n")
    assert done.returncode != 0
    assert [said for said in done.stdout.splitlines() if "line 3" in said and f" {name}" in said], done.stdout


def test_json_may_be_indented_with_tabs(tmp_path):
    done = doctor(tmp_path, '[\n\t{\n\t\t"flavor": "b2-7",\n\t\t"region": "GRA11",\n\t\t"count":\t1\n\t}\n]\n')
    assert done.returncode == 0, done.stdout + done.stderr
