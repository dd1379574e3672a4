"""Servers that speak TLS on loopback: a PostgreSQL that asks for passwords, and a proxy."""

import os
import socket
import subprocess

from sagaflow.testing.binaries import Program
from sagaflow.testing.servers import _Server
from tests.support.servers import Postgres

_RULES = "local all postgres trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
NGINX = Program("nginx", "nginx", "nginx", ("usr/sbin",))
_NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; %s
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate server.crt; ssl_certificate_key server.key;
        location / { proxy_pass %s; proxy_set_header Host $http_host; }
    }
}
"""


class TlsPostgres(Postgres):
    """`url` is still the private socket's. On `port`, only a role with a password gets in."""

    def __init__(self):
        super().__init__(settings={"listen_addresses": "127.0.0.1", "ssl": "on"})
        self.port = self._reserve_port()
        self._settings["port"] = str(self.port)

    @property
    def certificate(self):
        return self.directory / "data/server.crt"

    def url(self, database="postgres"):
        return super().url(database).replace("port=5432", f"port={self.port}")

    def _prepare(self, scratch):
        super()._prepare(scratch)
        scratch.write("data/pg_hba.conf", _RULES)
        make_certificate(scratch.write("data/server.key", ""), self.certificate)


class TlsProxy(_Server):
    """nginx on loopback, in front of the plain HTTP server at `upstream`."""

    _program = NGINX

    def __init__(self, upstream):
        super().__init__()
        self._upstream, self._port = upstream, self._reserve_port()
        self.url = f"https://127.0.0.1:{self._port}"

    def _prepare(self, scratch):
        make_certificate(scratch.write("server.key", ""), scratch.path / "server.crt")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        scratch.write("nginx.conf", _NGINX % (temporary, self._port, self._upstream))

    def _arguments(self):
        return ["-p", str(self.directory), "-c", "nginx.conf", "-e", "stderr"]

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


def make_certificate(key, certificate):
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-days",
        "1",
        "-subj",
        "/CN=127.0.0.1",
    ]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request, *files], check=True, capture_output=True)
    os.chmod(key, 0o600)
    os.chmod(certificate, 0o644)
