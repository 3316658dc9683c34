"""A credentials file signs us in as whoever it signs openstacksdk in as. An openrc is first sourced by its shell."""

import json
import re
import subprocess

import pytest
from harness import BARE_ENV
from mock_cloud import mock_cloud, our_sign_in, sdk_sign_in, write

# No domain here is Default, which a reader that missed it would fall back on.
WHO = "auth_url: '<url>/v3', username: ann, password: s3cret, project_name: web"
DOMAINS = "user_domain_name: People, project_domain_name: Projects"
AUTH = f"auth: {{{WHO}, {DOMAINS}}}"
NO_PASSWORD = AUTH.replace(" password: s3cret,", "")
AS_JSON = {"auth_url": "<url>/v3", "username": "ann", "project_name": "web", "user_domain_name": "People",
           "project_domain_name": "Projects"}
ACCOUNT = {"auth_url": "<url>/v3", "client_id": "EU.a1", "client_secret": "s3cret+/=", "project_id": "9c2e1d",
           "protocol": "openid", "identity_provider": "ovhcloud-emea", "access_token_type": "id_token",
           "openid_scope": "openid profile email publicCloudProject/all",
           "discovery_endpoint": "<url>/.well-known/openid-configuration"}
ACCOUNT_TYPE = "auth_type: v3oidcclientcredentials"
ACCOUNT_OPENRC = "export OS_AUTH_TYPE=v3oidcclientcredentials\n" + "".join(
    f"export OS_{name.upper()}='{value}'\n" for name, value in ACCOUNT.items())


def clouds(*lines, above=""):
    return f"{above}clouds:\n  mine:\n" + "".join(f"    {line}\n" for line in lines)


def as_json(auth):
    return json.dumps({"clouds": {"mine": {"auth": auth}}}, indent="\t")


# The text of clouds.yaml, or of several files by name.
CLOUDS = {
    "plain": clouds(AUTH, "region_name: GRA11", "interface: public", "identity_api_version: 3"),
    "domains-beside-auth": clouds(f"auth: {{{WHO}}}", *DOMAINS.split(", ")),
    "domain-id": clouds(f"auth: {{{WHO}, domain_id: acme}}"),
    "domain-name": clouds(f"auth: {{{WHO}, domain_name: Acme}}"),
    "default-domain": clouds(f"auth: {{{WHO}}}", "default_domain: acme", "identity_api_version: 3"),
    "default-domain-name": clouds(f"auth: {{{WHO}, default_domain_name: Acme, user_domain_name: People}}"),
    "domain-ids": clouds(f"auth: {{{WHO}, user_domain_id: people, project_domain_id: projects}}"),
    "no-auth-block": clouds(*f"{WHO}, {DOMAINS}".split(", ")),
    "in-auth-and-beside-it": clouds(AUTH, "username: bob", "project_name: mail", "user_domain_name: Acme"),
    "ids": clouds("auth: {auth_url: '<url>', user_id: u1, password: s3cret, project_id: p1}"),
    "tenant-and-dashes": clouds(AUTH.replace("project_name", "tenant_name").replace("_domain_", "-domain-")),
    "numbers": clouds(AUTH.replace("web", "0123456789012345").replace("s3cret", "'007'")),
    "another-cloud-has-a-list": clouds(AUTH) + "  other:\n    auth: {methods: [password, totp]}\n    interface: [a]\n",
    "repeated-key": clouds(AUTH.replace("username:", "username: bob, username:")),
    "repeated-cloud": clouds(AUTH.replace("ann", "bob")) + f"  mine:\n    {AUTH}\n",
    "merge-key": clouds("auth: {<<: *base, username: bob}", above=f"base: &base {{{WHO}, {DOMAINS}}}\n"),
    "comment-after-quote": clouds(NO_PASSWORD, 'password: "s3cret"# mine'),
    "bom-and-crlf": clouds(AUTH, above="\ufeff---\ncache: {expiration_time: 60}\n").replace("\n", "\r\n"),
    "application-credential": clouds("auth_type: v3applicationcredential", "auth: {auth_url: '<url>/v3', "
                                     "application_credential_id: a1, application_credential_secret: s3cret}"),
    "application-credential-by-name": clouds("auth_type: v3applicationcredential", "auth: {auth_url: '<url>/v3', "
                                             "application_credential_name: ci, application_credential_secret: s3cret, "
                                             "username: ann, user_domain_name: People}"),
    "service-account": clouds(ACCOUNT_TYPE, f"auth: {json.dumps(ACCOUNT)}"),
    "service-account-with-defaults": clouds(ACCOUNT_TYPE, "auth: {auth_url: '<url>/v3', client_id: a1, client_secret: "
                                            "s3cret, project_id: p1, protocol: openid, identity_provider: acme, "
                                            "access_token_endpoint: '<url>/oauth2/token'}"),
    "built-in-profile": clouds("profile: ovh", f"auth: {{{WHO}}}"),
    "public-profile": {
        "clouds.yaml": clouds("profile: acme", "auth: {username: ann, password: s3cret, project_name: web}"),
        "clouds-public.yaml": f"public-clouds:\n  acme:\n    auth: {{auth_url: '<url>/v3', username: bob, {DOMAINS}}}",
    },
    "secure-yaml": {"clouds.yaml": clouds(AUTH.replace("s3cret", "old")),
                    ".config/openstack/secure.yaml": clouds("auth: {password: s3cret}")},
    "only-in-secure-yaml": {"clouds.yaml": "clouds: {other: {}}", "secure.yaml": clouds(AUTH)},
    "clouds-yml-at-home": {".config/openstack/clouds.yml": clouds(AUTH)},
    "json": {"clouds.json": as_json(AS_JSON), "secure.json": as_json({"password": "s3cret"})},
}

OPENRC = """export OS_AUTH_URL=<url>/v3
export OS_USERNAME=ann
export OS_PASSWORD=s3cret
export OS_PROJECT_NAME=web
export OS_USER_DOMAIN_NAME=People
export OS_PROJECT_DOMAIN_NAME=Projects
"""
PROMPT = """# With Keystone you pass the keystone password.
echo "Please enter your OpenStack Password for project $OS_PROJECT_NAME as user $OS_USERNAME: "
read -sr OS_PASSWORD_INPUT
export OS_PASSWORD=$OS_PASSWORD_INPUT
export OS_REGION_NAME="GRA11"
# Don't leave a blank variable, unset it if it was empty
if [ -z "$OS_REGION_NAME" ]; then unset OS_REGION_NAME; fi
"""
HORIZON = """#!/usr/bin/env bash
# *NOTE*: Using the 3 *Identity API* does not necessarily mean any other
# OpenStack API is version 3.
export OS_AUTH_URL=<url>/v3
export OS_PROJECT_ID=9c2e1d
export OS_PROJECT_NAME="web"
export OS_USER_DOMAIN_NAME="People"
if [ -z "$OS_USER_DOMAIN_NAME" ]; then unset OS_USER_DOMAIN_NAME; fi
export OS_PROJECT_DOMAIN_ID="projects"
if [ -z "$OS_PROJECT_DOMAIN_ID" ]; then unset OS_PROJECT_DOMAIN_ID; fi
# unset v2.0 items in case set
unset OS_TENANT_ID
unset OS_TENANT_NAME
export OS_USERNAME="ann"
""" + PROMPT + "export OS_INTERFACE=public\nexport OS_IDENTITY_API_VERSION=3\n"
OVHCLOUD = """#!/bin/bash
export OS_AUTH_URL=<url>/
export OS_IDENTITY_API_VERSION=3
export OS_USER_DOMAIN_NAME=${OS_USER_DOMAIN_NAME:-"Default"}
export OS_PROJECT_DOMAIN_NAME=${OS_PROJECT_DOMAIN_NAME:-"Default"}
export OS_TENANT_ID=9c2e1d
export OS_TENANT_NAME="0123456789012345"
export OS_USERNAME="user-a1b2"
""" + PROMPT
KOLLA = """# Ansible managed

# Clear any old environment that may conflict.
for key in $( set | awk '{FS="="}  /^OS_/ {print $1}' ); do unset $key ; done
""" + re.sub("=(.*)", r"='\1'", OPENRC) + """export OS_TENANT_NAME='web'
export OS_INTERFACE='public'
export OS_ENDPOINT_TYPE='publicURL'
export OS_AUTH_PLUGIN='password'
"""
OPENRCS = {
    "plain": OPENRC,
    "horizon": HORIZON,
    "ovhcloud": OVHCLOUD,
    "kolla": KOLLA,
    "service-account": ACCOUNT_OPENRC,
    "quoted-default": OPENRC.replace("People", '"${OS_USER_DOMAIN_NAME:-People}"'),
    "other-defaults": OPENRC.replace("ann", "${WHO-ann}").replace("web", '${A:-${B:-"web"}}'),
    "assigned-default": ': "${OS_USERNAME:=bob}"\n' + OPENRC.replace("=ann", ""),
    "two-exports-on-a-line": OPENRC.replace("ann\n", "ann; ").replace("web\n", "web && "),
    "two-names-in-an-export": OPENRC.replace("ann\nexport", "ann").replace("web\nexport", "web \\\n "),
    "declare-x": "#!/bin/bash\n" + re.sub("export (.*)=(.*)", r'declare -x \1="\2"', OPENRC),
    "exported-later": re.sub("export (.*)=(.*)", r"\1=\2\nexport \1", OPENRC),
    "set-a": "set -a\n" + OPENRC.replace("export ", "") + "set +a\n",
    "earlier-variable": "TEAM=web\n" + OPENRC.replace("=web", '=prod-$TEAM-"${OS_USERNAME}"'),
    "variable-from-outside": OPENRC.replace("s3cret", "$OTHER"),
    "trailing-semicolon": OPENRC.replace("ann", "ann;").replace("s3cret", "'s3cret';"),
    "single-quotes": OPENRC.replace("s3cret", r"""'s3cret $a `b` ;#"\ '\''c'"""),
    "escapes": OPENRC.replace("s3cret", r'''"s3cret\$a\"\\\n"\ b#c$ # a comment's end'''),
    "ansi-c-quotes": "#!/bin/bash\n" + OPENRC.replace("s3cret", "$'s3cret'"),
    "tabs": OPENRC.replace("export ", "\texport\t"),
    "set-again-and-unset": f"export OS_PROJECT_ID=old\n{OPENRC}export OS_USERNAME=bob\nunset OS_PROJECT_ID\n",
    "prompt-unless-set": OPENRC.replace("export OS_PASSWORD=s3cret", 'if [ -z "$OS_PASSWORD" ]; then\n'
                                        "  read -r OS_PASSWORD\n  export OS_PASSWORD\nfi"),
    "branch-not-taken": OPENRC + 'if [ -z "$OS_USERNAME" ]; then\n  export OS_USERNAME=bob\nfi\n',
    "command-that-is-not-needed": OPENRC + 'export PS1="[$(whoami) $OS_USERNAME]\\$ "\n',
}
SOURCES = {"--os-cloud=mine": {"clouds.yaml": clouds(AUTH)}, "--os-credentials=openrc": {"openrc": OPENRC}}
ANN = {"user": ("ann", "People"), "secret": "s3cret", "project": ("web", "Projects")}
STALE = {
    "ids": {"OS_USER_ID": "old", "OS_PROJECT_ID": "old", "OS_PASSWORD": "old"},
    "domains": {"OS_USER_DOMAIN_ID": "old", "OS_PROJECT_DOMAIN_ID": "old"},
    "application": {"OS_APPLICATION_CREDENTIAL_ID": "old", "OS_APPLICATION_CREDENTIAL_SECRET": "old"},
    "auth-type": {"OS_AUTH_TYPE": "v3applicationcredential"},
    "cacert": {"OS_CACERT": "gone.pem"},
}


@pytest.fixture
def cloud():
    with mock_cloud() as cloud:
        yield cloud


def sourced(path, env, typed):
    """The variables that a program would get from a shell that has sourced the file."""
    shell = "bash" if "bash" in path.read_text().splitlines()[0] else "sh"
    done = subprocess.run([shell, "-c", '. "$0" >&2; env -0', path], env={**BARE_ENV, **env}, cwd=path.parent,
                          input=f"{typed}\n", text=True, capture_output=True, check=True)
    return dict(pair.split("=", 1) for pair in done.stdout.split("\0") if pair)


@pytest.mark.parametrize("name", CLOUDS)
def test_clouds_yaml_is_read_as_openstacksdk_reads_it(name, cloud, tmp_path):
    write(cloud, tmp_path, CLOUDS[name] if isinstance(CLOUDS[name], dict) else {"clouds.yaml": CLOUDS[name]})
    theirs = sdk_sign_in(cloud, tmp_path, {}, "mine", as_command=name == "default-domain")
    ours, said = our_sign_in(cloud, tmp_path, {}, "--os-cloud=mine")
    assert ours == theirs, said
    assert "s3cret" not in said


@pytest.mark.parametrize("name", OPENRCS)
def test_an_openrc_is_read_as_its_shell_reads_it(name, cloud, tmp_path):
    write(cloud, tmp_path, {"openrc": OPENRCS[name]})
    env, typed = {"OTHER": "s3cret from outside"}, "s3cret as typed"
    theirs = sdk_sign_in(cloud, tmp_path, sourced(tmp_path / "openrc", env, typed))
    if theirs.get("secret") == typed:
        env["OS_PASSWORD"] = typed
    ours, said = our_sign_in(cloud, tmp_path, env, "--os-credentials=openrc")
    assert ours == theirs, said
    assert "s3cret" not in said


@pytest.mark.parametrize("stale", STALE)
@pytest.mark.parametrize("flag", SOURCES)
def test_an_old_variable_is_not_mixed_into_a_whole_file(flag, stale, cloud, tmp_path):
    write(cloud, tmp_path, SOURCES[flag])
    ours, said = our_sign_in(cloud, tmp_path, STALE[stale], flag)
    assert ours == ANN, said


def test_an_old_variable_does_not_displace_a_default_in_an_openrc(cloud, tmp_path):
    write(cloud, tmp_path, {"openrc": OPENRCS["quoted-default"]})
    ours, said = our_sign_in(cloud, tmp_path, {"OS_USER_DOMAIN_NAME": "Old"}, "--os-credentials=openrc")
    assert ours == ANN, said


def test_an_old_os_cloud_is_not_mixed_into_an_openrc(cloud, tmp_path):
    write(cloud, tmp_path, {"openrc": OPENRC, "clouds.yaml": CLOUDS["ids"]})
    ours, said = our_sign_in(cloud, tmp_path, {"OS_CLOUD": "mine"}, "--os-credentials=openrc")
    assert ours == ANN, said


@pytest.mark.parametrize("flag", SOURCES)
def test_a_password_that_the_file_lacks_comes_from_os_password(flag, cloud, tmp_path):
    write(cloud, tmp_path, {"clouds.yaml": clouds(NO_PASSWORD), "openrc": "#!/bin/bash\n"
                            + OPENRC.replace("export OS_PASSWORD=s3cret\n", PROMPT)})
    ours, said = our_sign_in(cloud, tmp_path, {}, flag)
    assert ours is None and "OS_PASSWORD" in said, said
    ours, said = our_sign_in(cloud, tmp_path, {"OS_PASSWORD": "s3cret", "OS_USER_ID": "old"}, flag)
    assert ours == ANN, said


@pytest.mark.parametrize("value", ["$(touch ran)", '"s3cret$(touch ran)"', "`touch ran`", "s3cret$UNSET",
                                   r"$'s3cret\x21'"])
@pytest.mark.parametrize("plain, line", [("s3cret", 3), ("People", 5)])
def test_a_value_that_we_cannot_know_is_refused_with_its_line(plain, line, value, cloud, tmp_path):
    write(cloud, tmp_path, {"openrc": OPENRC.replace(plain, value) + "touch ran\n"})
    ours, said = our_sign_in(cloud, tmp_path, {}, "--os-credentials=openrc")
    assert not (tmp_path / "ran").exists()
    assert ours is None and re.search(rf"openrc.* line {line}\b", said), said
    assert "s3cret" not in said


@pytest.mark.parametrize("start", ["export\xa0", "export\xa0 ", "export \xa0", "\xa0\xa0export ", "\u200bexport ",
                                   "\xa0 export ", "\ufeffexport ", "export\u2002", "\x1b[32mexport "])
def test_a_line_that_a_hidden_character_spoils_is_refused_and_not_skipped(start, cloud, tmp_path):
    write(cloud, tmp_path, {"openrc": f"\xa0\n\xa0# A\xa0comment\n{start}OS_USER_ID=u1\n{OPENRC}"})
    ours, said = our_sign_in(cloud, tmp_path, {}, "--os-credentials=openrc")
    assert ours is None and "line 3: it has a no-break space or another hidden character" in said, said


@pytest.mark.parametrize("flags, source", [(["--os-cloud=mine"], "clouds.yaml"), ([], "OS_"),
                                           (["--os-credentials=openrc"], "openrc")])
def test_doctor_names_the_source(flags, source, cloud, tmp_path):
    write(cloud, tmp_path, {"clouds.yaml": clouds(AUTH), "openrc": OPENRC})
    ours, said = our_sign_in(cloud, tmp_path, sourced(tmp_path / "openrc", {}, ""), *flags)
    assert ours == ANN and re.search(f"credentials from .*{source}", said), said
    assert "s3cret" not in said


@pytest.mark.parametrize("change, words", [
    ({}, "ok       "),
    ({"OS_CLIENT_SECRET": "s3cret but wrong 401"}, "with 401 Unauthorized; check OS_CLIENT_ID, OS_CLIENT_SECRET"),
    ({"OS_CLIENT_SECRET": "s3cret and wrong 500"}, "/oauth2/token answered 500"),
    ({"OS_CLIENT_SECRET": ""}, "OS_CLIENT_SECRET"),
    ({"OS_IDENTITY_PROVIDER": ""}, "OS_IDENTITY_PROVIDER"),
    ({"OS_ACCESS_TOKEN_TYPE": "idtoken"}, "gave no idtoken; check OS_ACCESS_TOKEN_TYPE"),
    ({"OS_DISCOVERY_ENDPOINT": "<url>/openid"}, "check OS_DISCOVERY_ENDPOINT"),
], ids=str)
def test_a_service_account_signs_in_from_variables_or_is_told_what_to_check(change, words, cloud, tmp_path):
    write(cloud, tmp_path, {"openrc": ACCOUNT_OPENRC + "".join(f"export {k}='{v}'\n" for k, v in change.items())})
    env = sourced(tmp_path / "openrc", {}, "")
    ours, said = our_sign_in(cloud, tmp_path, env)
    assert ours == (None if change else sdk_sign_in(cloud, tmp_path, env)), said
    assert words in said and "s3cret" not in said, said
