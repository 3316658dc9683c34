"""A cloud that lets anyone sign in and records who did. Its servers never leave BUILD, so nothing dials them."""

import base64
import importlib
import os
from contextlib import chdir, contextmanager
from datetime import datetime, timedelta, timezone
from unittest import mock
from urllib.parse import parse_qsl

from harness import run
from loopback import JsonHandler, serving
from openstack.config import loader
from osc_lib.cli.client_config import OSC_Config

REAL = ["--region=GRA11", "--seed-count=1", "--price-refresh=0"]
SERVER = {"id": "00000000-0000-4000-8000-000000000001", "name": "", "status": "BUILD", "addresses": {}}
LISTS = {
    "flavors": [{"id": name, "name": name, "vcpus": 2, "ram": 7000, "disk": 50}
                for name in ("b2-7", "b2-15", "c2-7", "c2-15")],
    "images": [{"id": "00000000-0000-4000-8000-000000000002", "name": "ubuntu", "status": "active"}],
    "networks": [{"id": "00000000-0000-4000-8000-000000000003", "name": "Ext-Net", "status": "ACTIVE"}],
    "security-groups": [{"id": "1", "name": "default", "project_id": "project", "security_group_rules": []}],
}


def plainly(auth):
    """A sign-in as Keystone takes it: an id outranks a name, and the domain "Acme" has the id "acme"."""
    def named(thing):
        if not thing or thing.get("id"):
            return thing and thing["id"]
        domain = thing.get("domain", {})
        return thing["name"], domain.get("id", "").capitalize() or domain.get("name")

    [method] = auth["identity"]["methods"]
    proof = auth["identity"][method]
    if method == "token":
        return {"token": proof["id"], "project": named(auth["scope"]["project"])}
    if method == "password":
        return {"user": named(proof["user"]), "secret": proof["user"]["password"],
                "project": named(auth.get("scope", {}).get("project"))}
    return {method: proof.get("id") or (proof["name"], named(proof["user"])), "secret": proof.get("secret")}


class Cloud(JsonHandler):
    def grant_token(self):
        """As an OpenID Connect provider. The token spells out the request, and so does each that is made from it."""
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        client = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        if "wrong" in client:
            return self.reply(int(client[-3:]), {"error": {"message": client}, "error_description": client})
        asked = f"{client} {form['grant_type']} {form['scope']}"
        self.reply(200, {kind: f"{kind} of {asked}" for kind in ("access_token", "id_token")})

    def do_POST(self):
        if self.path == "/oauth2/token":
            return self.grant_token()
        body, now = self.body(), datetime.now(timezone.utc)
        if self.path.startswith("/v3/OS-FEDERATION/"):
            return self.reply(201, {"token": {"expires_at": (now + timedelta(1)).isoformat(), "methods": ["openid"]}},
                              {"X-Subject-Token": f"{self.path} {self.headers['Authorization']}"})
        if self.path.endswith("/servers"):
            self.server.launched.append(body["server"])
            return self.reply(202, {"server": SERVER})
        if self.path != "/v3/auth/tokens":
            return self.reply(404, {})
        self.server.seen.append(plainly(body["auth"]))
        catalog = [{"type": kind, "endpoints": [{"interface": "public", "region": "GRA11", "region_id": "GRA11",
                                                 "url": f"{self.server.url}/{kind}{tail}"}]}
                   for kind, tail in [("compute", "/v2.1"), ("image", ""), ("network", "")]]
        self.reply(201, {"token": {"issued_at": now.isoformat(), "expires_at": (now + timedelta(1)).isoformat(),
                                   "methods": ["password"], "project": {"id": "project"}, "catalog": catalog}},
                   {"X-Subject-Token": "token"})

    def do_GET(self):
        def version(name, path, **more):
            return {"id": name, "status": "CURRENT", "links": [{"rel": "self", "href": self.server.url + path}], **more}

        match self.path.split("?")[0].strip("/").split("/"):
            case [""]:
                body = {"versions": {"values": [version("v3.14", "/v3/")]}}
            case ["v3"]:
                body = {"version": version("v3.14", "/v3/")}
            case [".well-known", "openid-configuration"]:
                body = {"token_endpoint": f"{self.server.url}/oauth2/token",
                        "grant_types_supported": ["client_credentials"]}
            case ["image"]:
                body = {"versions": [version("v2.7", "/image/v2/")]}
            case ["network"]:
                body = {"versions": [version("v2.0", "/network/v2.0/")]}
            case ["compute", _]:
                body = {"version": version("v2.1", "/compute/v2.1/", version="2.93", min_version="2.1")}
            case ["compute", _, "limits"]:
                body = {"limits": {"absolute": {"maxTotalInstances": -1, "maxTotalCores": -1, "maxTotalRAMSize": -1}}}
            case [_, _, kind] | [_, _, kind, "detail"]:
                body = {kind.removeprefix("os-").replace("-", "_"): LISTS.get(kind, [])}
            case [_, _, "servers", _]:
                body = {"server": SERVER}
            case [_, _, kind, _] if kind in LISTS:
                body = LISTS[kind][0] if kind == "images" else {kind[:-1].replace("-", "_"): LISTS[kind][0]}
            case _:
                return self.reply(404, {})
        self.reply(200, body)


@contextmanager
def mock_cloud():
    """It has its `url`, the sign-ins that it has `seen`, and the requests for the servers `launched`."""
    with serving(Cloud, launched=[]) as cloud:
        cloud.url = f"http://{cloud.address}"
        yield cloud


def write(cloud, folder, files):
    """<url> in a file's text stands for the cloud's."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("<url>", cloud.url))


def sdk_sign_in(cloud, folder, env, name=None, as_command=False):
    """Who openstacksdk signs in as, with `folder` as its home and its working directory.

    `as_command` adds the layer that the `openstack` command puts on top of it.
    """
    with chdir(folder), mock.patch.dict(os.environ, {"HOME": str(folder), **env}, clear=True):
        # It settles where to look for files when it is imported.
        importlib.reload(loader)
        region = (OSC_Config if as_command else loader.OpenStackConfig)().get_one(name)
        assert region.config["auth"]["auth_url"].startswith(cloud.url)
        region.get_session().get_token()
    return cloud.seen.pop()


def our_sign_in(cloud, folder, env, *flags):
    """Who doctor signs in as there, or None, and all that it says."""
    cloud.seen.clear()
    done = run("doctor", *REAL, *flags, env={"HOME": str(folder), **env}, cwd=folder)
    return next(iter(cloud.seen), None), done.stdout + done.stderr
