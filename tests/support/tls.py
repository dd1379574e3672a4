"""A server that asks for passwords on loopback, where it speaks TLS to those who want it."""

import os
import subprocess

from tests.support.servers import Postgres

_RULES = "local all postgres trust\nhost all all 127.0.0.1/32 scram-sha-256\n"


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
        key = scratch.write("data/server.key", "")
        request = [
            "openssl",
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
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run([*request, *files], check=True, capture_output=True)
        os.chmod(key, 0o600)
        os.chmod(self.certificate, 0o644)
