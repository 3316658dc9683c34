"""An API server that says its version and allows all, proxies that lead only to it, and their certificates."""

import select
import socket
import socketserver
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

from loopback import JsonHandler, serving

NAMES = "subjectAltName=IP:127.0.0.1,DNS:localhost"
P256 = "ecparam -name prime256v1 -genkey -noout"
CLIENT_KEYS = {
    "sec1": P256,
    "sec1-with-parameters": "ecparam -name prime256v1 -genkey",
    "pkcs1": "genrsa -traditional 2048",
    "pkcs8": "genpkey -algorithm RSA",
    "p384": "ecparam -name secp384r1 -genkey -noout",
    "ed25519": "genpkey -algorithm ed25519",
}


def make_certificates(folder):
    """Writes NAME.crt and NAME.key for each, with NAME as the common name."""
    def openssl(words, given=None):
        return subprocess.run(["openssl", *words.split()], cwd=folder, input=given, capture_output=True,
                              check=True).stdout

    def make(name, extensions=None, key=P256, is_self_signed=False):
        (folder / f"{name}.key").write_bytes(openssl(key))
        (folder / "extensions").write_text(extensions or "")
        signer = f"-signkey {name}.key" if is_self_signed else "-CA ca.crt -CAkey ca.key -CAcreateserial"
        openssl(f"x509 -req -days 90 {signer} -out {name}.crt {'-extfile extensions' if extensions else ''}",
                openssl(f"req -new -key {name}.key -subj /CN={name}"))

    for name in ("ca", "other-ca"):
        make(name, "basicConstraints=critical,CA:TRUE", is_self_signed=True)
    make("server", NAMES)
    make("named-server", "subjectAltName=DNS:kubernetes.default")
    make("self-signed-server", f"{NAMES}\nbasicConstraints=critical,CA:TRUE", is_self_signed=True)
    for name, key in CLIENT_KEYS.items():
        make(name, "extendedKeyUsage=clientAuth", key)
    make("version-1", key=CLIENT_KEYS["pkcs1"])
    assert b"Version: 1 " in openssl("x509 -in version-1.crt -noout -text")


class Api(JsonHandler):
    def do_GET(self):
        certificate = self.server.tls and self.connection.getpeercert()
        self.server.seen.append({
            "path": self.path.split("?")[0].rstrip("/"),
            "certificate": certificate["subject"][0][0][1] if certificate else None,
            "authorization": self.headers["Authorization"],
            "as": self.headers["Impersonate-User"],
            "proxy": self.server.tunnels.pop(self.client_address, None),
        })
        blank = dict.fromkeys(["gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler", "platform"], "")
        self.reply(200, {"major": "1", "minor": "34", "gitVersion": "v1.34.3", **blank})

    def do_POST(self):
        self.reply(201, {**self.body(), "status": {"allowed": True}})


class Proxy(socketserver.StreamRequestHandler):
    """Speaks CONNECT and SOCKS5, and tunnels to the API server whatever host it is asked for."""

    rbufsize = 0

    def handle(self):
        how = self.socks5() if self.rfile.read(1) == b"\x05" else self.connect()
        with socket.create_connection(self.server.api.server_address) as api:
            self.server.api.tunnels[api.getsockname()] = how
            other_end = {self.request: api, api: self.request}
            while data := (source := select.select(other_end, [], [])[0][0]).recv(65536):
                other_end[source].sendall(data)

    def connect(self):
        login = None
        while line := self.rfile.readline().decode().strip():
            if line.lower().startswith("proxy-authorization:"):
                login = line.split(":", 1)[1].strip()
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return "https" if self.server.tls else "http", login

    def socks5(self):
        def counted():
            return self.rfile.read(self.rfile.read(1)[0])

        login, has_login = None, 2 in counted()
        self.wfile.write(b"\x05\x02" if has_login else b"\x05\x00")
        if has_login:
            self.rfile.read(1)
            login = counted(), counted()
            self.wfile.write(b"\x01\x00")
        self.rfile.read(3)
        kind = self.rfile.read(1)[0]
        self.rfile.read((self.rfile.read(1)[0] if kind == 3 else {1: 4, 4: 16}[kind]) + 2)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return "socks5", login


@contextmanager
def cluster(certificates, name):
    """The API server, with that certificate or none. It has the addresses of a `proxy` and a `tls_proxy`."""
    def tls(name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / f"{name}.crt", certificates / f"{name}.key")
        return context

    with ExitStack() as stack:
        api = stack.enter_context(serving(Api, name and tls(name), tunnels={}))
        if api.tls:
            api.tls.verify_mode = ssl.CERT_OPTIONAL
            api.tls.load_verify_locations(certificates / "ca.crt")
        api.proxy = stack.enter_context(serving(Proxy, api=api)).address
        api.tls_proxy = stack.enter_context(serving(Proxy, tls("server"), api=api)).address
        yield api
