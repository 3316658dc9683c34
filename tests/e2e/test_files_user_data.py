"""cloud-init makes of the user data that we send what it would make of the operator's own file, plus a host key.

Debian's package is unpacked in $CLOUD_INIT_DIR, and not installed, since it would take over the machine's boot.
"""

import base64
import gzip
import importlib
import os
import subprocess
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from pathlib import Path

import pytest
from harness import ROOT, run, until
from mock_cloud import REAL, mock_cloud

PACKAGES = Path(os.environ.get("CLOUD_INIT_DIR", ROOT / "target/cloud-init")) / "usr/lib/python3/dist-packages"
CONFIG = "#cloud-config\npackages: [jq]\n"
SCRIPT = "#!/bin/sh\necho hello\n"


def mime(*parts, unixfrom=False):
    return MIMEMultipart(boundary="cut", _subparts=parts).as_string(unixfrom)


BOTH = MIMEText(CONFIG, "cloud-config"), MIMEText(SCRIPT, "x-shellscript")
READ = {
    "config": CONFIG,
    "script": SCRIPT,
    "boothook": f"#cloud-boothook\n{SCRIPT}",
    "gzip": gzip.compress(CONFIG.encode()),
    "not-ascii": f"{CONFIG}final_message: prêt ✓\n",
    "blank-line-and-capitals": "\n" + CONFIG.replace("cloud-config", "Cloud-Config"),
    "comment-after-double-quote": f'{CONFIG}timezone: "UTC"# ours\n',
    "comment-after-single-quote": f"{CONFIG}runcmd:\n- 'echo \"a\"#b'# ours\n",
    "comment-after-bracket": CONFIG.replace("]", "]# ours"),
    "list-closed-at-the-margin": f"{CONFIG}runcmd: [\n  ls,\npwd\n]\n",
    "quote-continued-at-the-margin": f'{CONFIG}final_message: "all\ndone"\n',
    "repeated-key": f"{CONFIG}packages: [git]\n",
    "one-anchor-150-times": f"{CONFIG}runcmd:\n- &it [ls]\n" + "- *it\n" * 150,
    "archive": "#cloud-config-archive\n- type: text/cloud-config\n  content: 'packages: [jq]'\n",
    "mime": mime(*BOTH),
    "mime-from-line": mime(*BOTH, unixfrom=True),
    "mime-other-header-first": "From: ops@example.com\nSubject: nodes\n" + mime(*BOTH),
    "mime-crlf": mime(BOTH[0]).replace("\n", "\r\n"),
    "mime-plain-and-base64": mime(MIMEText(CONFIG), MIMEText(SCRIPT, "x-shellscript", "utf-8")),
    "mime-gzip-part": mime(MIMEApplication(gzip.compress(CONFIG.encode()), "x-gzip")),
    "mime-one-part": BOTH[0].as_string(),
}
# cloud-init would do nothing with these. Each is CONFIG as its author meant it.
REPAIRED = {
    "bom": CONFIG.encode("utf-8-sig"),
    "utf-16": CONFIG.encode("utf-16"),
    "comment-above-header": f"---\n# Our nodes\n{CONFIG}",
    "mime-with-no-version": mime(BOTH[0]).replace("MIME-Version: 1.0\n", ""),
}
REFUSED = {
    "no-header": "packages: [jq]\n",
    "space-in-header": CONFIG.replace("#", "# "),
    "base64": base64.b64encode(CONFIG.encode()),
    "tab": f"{CONFIG}runcmd:\n\t- ls\n",
    "open-quote": f'{CONFIG}timezone: "UTC\n',
    "list": "#cloud-config\n- jq\n",
    "two-documents": f"{CONFIG}---\ntimezone: UTC\n",
    "mime-part-with-no-header": mime(MIMEText("packages: [jq]\n")),
    "mime-part-that-is-not-yaml": mime(MIMEText(f'{CONFIG}timezone: "UTC\n', "cloud-config")),
}


def as_bytes(form):
    return form if isinstance(form, bytes) else form.encode()


@pytest.fixture
def cloud_init(monkeypatch, tmp_path):
    """Gives the merged cloud-config, and the other parts that have a handler. It runs none of them."""
    monkeypatch.syspath_prepend(PACKAGES)
    handlers, helpers, user_data, cloud_config = (importlib.import_module(f"cloudinit.{name}") for name in
                                                  ("handlers", "helpers", "user_data", "handlers.cloud_config"))
    paths = helpers.Paths({"cloud_dir": str(tmp_path), "run_dir": str(tmp_path)})

    def read(content):
        merger, others = cloud_config.CloudConfigPartHandler(paths), []

        def take(_, name, payload, headers):
            if (kind := headers["Content-Type"]) == "text/cloud-config":
                merger.handle_part(None, kind, name, payload, None, headers)
            elif kind in handlers.INCLUSION_TYPES_MAP.values():
                others.append((kind, payload))

        handlers.walk(user_data.UserDataProcessor(paths).process(content), take, None)
        return merger.cloud_buf or {}, others

    return read


@pytest.fixture
def setup(tmp_path):
    """The cloud, and the flags and variables of a provider that gives it the file `user-data`."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    flags = [*REAL, "--image=ubuntu", f"--ssh-key={tmp_path}/key", f"--base-user-data={tmp_path}/user-data",
             f"--state={tmp_path}/state", "--cloud-rate=0"]
    with mock_cloud() as cloud:
        yield cloud, flags, {"OS_AUTH_URL": cloud.url, "OS_USERNAME": "ann", "OS_PASSWORD": "s3cret",
                             "OS_PROJECT_ID": "project", "BIGFLEET_OVH_ALLOW_UNAUTHENTICATED": "true"}


@pytest.fixture
def as_sent(setup, start, cloud_init, tmp_path):
    """What cloud-init makes of a file once it has been through a Create, less the host key."""
    def send(content):
        cloud, flags, env = setup
        (tmp_path / "user-data").write_bytes(content)
        provider = start(*flags, env=env)
        provider.shard("create", until("a free slot", provider.free_slots)[0])
        config, others = cloud_init(base64.b64decode(until("the launch", lambda: cloud.launched)[0]["user_data"]))
        assert "PRIVATE KEY" in config.pop("ssh_keys")["ed25519_private"]
        return config, others

    return send


@pytest.mark.parametrize("name", READ)
def test_what_cloud_init_reads_reaches_it_unchanged(name, cloud_init, as_sent):
    theirs = cloud_init(as_bytes(READ[name]))
    assert any(theirs), "the form is wrong"
    assert as_sent(as_bytes(READ[name])) == theirs


@pytest.mark.parametrize("name", REPAIRED)
def test_what_cloud_init_would_ignore_is_repaired(name, cloud_init, as_sent):
    assert not any(cloud_init(as_bytes(REPAIRED[name]))), "the form is wrong"
    assert as_sent(as_bytes(REPAIRED[name])) == cloud_init(CONFIG)


@pytest.mark.parametrize("name", REFUSED)
def test_what_cloud_init_would_ignore_is_refused(name, cloud_init, setup, tmp_path):
    assert not any(cloud_init(as_bytes(REFUSED[name]))), "the form is wrong"
    (tmp_path / "user-data").write_bytes(as_bytes(REFUSED[name]))
    _, flags, env = setup
    said = run("doctor", *flags, env=env).stdout
    assert [line for line in said.splitlines() if line.startswith("PROBLEM") and f"{tmp_path}/user-data" in line], said
