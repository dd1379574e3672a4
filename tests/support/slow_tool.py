"""A command that pays, once the provider has answered its call of `prepare`."""

import json
import os
import sys
from http.client import HTTPConnection


def pay(port, run_id, key):
    for operation in ("prepare", "pay"):
        request = {"run_id": run_id, "operation": operation, "key": key, "pid": os.getpid()}
        request |= {"attempt": 0, "worker": "", "detail": None}
        connection = HTTPConnection("127.0.0.1", int(port))
        connection.request("POST", "/call", json.dumps(request).encode())
        connection.getresponse().read()
        connection.close()


if __name__ == "__main__":
    pay(*sys.argv[1:])
