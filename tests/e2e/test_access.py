"""Logs, a shell and a change of credential, on real OpenStack and real SSH."""

import datetime
import json
import urllib.request

from fleet import ON_THE_LAB, configure, create, offerings
from harness import LOCAL, run, until


def test_an_operator_reads_a_servers_console_and_signs_in_and_so_does_doctor(start, lab, owner, tmp_path):
    flags = [*lab.flags(), *ON_THE_LAB, f"--provider={owner}", offerings(tmp_path, {"flavor": "b2-7", "count": 1})]
    provider = start(*flags, env=lab.env())
    [machine] = provider.free_slots()
    server = create(provider, machine)
    configure(provider, machine)
    assert [it["id"] for it in provider.admin("list", "--image=Ubuntu 24.04")] == [machine]

    with (lab.guest(server) / "console.log").open("a") as console:
        console.write("\nthe last line\n")
    assert "the last line" in provider.admin("logs", machine, "--source=console")["lines"]

    done = run("ssh", server.upper(), "--admin-addr", provider.admin_addr, "-i", lab.env()["LAB_SSH_KEY"], "--", "cat",
               input="there and back")
    assert (done.returncode, done.stdout) == (0, "there and back"), done.stderr
    assert "ok       signing in to 1 of 1 server" in run("doctor", *flags, env=lab.env()).stdout


def new_application_credential(lab, name, days):
    _, token = lab.session("user")
    keystone = lab.env()["OS_AUTH_URL"].rstrip("/")

    def call(path, body=None):
        headers = {"Content-Type": "application/json", "X-Auth-Token": token, "X-Subject-Token": token}
        with LOCAL.open(urllib.request.Request(keystone + path, body and json.dumps(body).encode(), headers)) as reply:
            return json.load(reply)

    user = call("/auth/tokens")["token"]["user"]["id"]
    expiry = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=days)
    body = {"application_credential": {"name": name, "expires_at": expiry.strftime("%Y-%m-%dT%H:%M:%S")}}
    made = call(f"/users/{user}/application_credentials", body)["application_credential"]
    return (f"OS_AUTH_URL={keystone}\nOS_APPLICATION_CREDENTIAL_ID={made['id']}\n"
            f"OS_APPLICATION_CREDENTIAL_SECRET='{made['secret']}'\n")


def test_a_credential_that_soon_expires_is_reported_until_the_workers_have_a_new_one(start, lab, owner, tmp_path):
    openrc = tmp_path / "openrc"
    openrc.write_text(new_application_credential(lab, f"{owner}-old", days=10))
    provider = start(*lab.flags(), *ON_THE_LAB, f"--provider={owner}", f"--os-credentials={openrc}", "--seed-count=1")
    assert f"{owner}-old" in until("the finding", lambda: provider.finding("credential-expiring"))["cause"]

    openrc.write_text(new_application_credential(lab, f"{owner}-new", days=300))
    done = run("reauthenticate", "--admin-addr", provider.admin_addr)
    assert done.returncode == 0 and f"application credential {owner}-new" in done.stdout, done.stdout + done.stderr
    until("the finding to go", lambda: not provider.finding("credential-expiring"))
