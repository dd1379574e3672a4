"""A pretend provider. It declines the card `declined`, and is slow to email slow@..."""

import time
from uuid import uuid4

from flask import Flask, request


def create_app() -> Flask:
    app = Flask(__name__)
    effects = {}  # By idempotency key.

    @app.post("/<kind>")
    def apply(kind):
        if request.json.get("card") == "declined":
            return {"error": "declined"}, 402
        effect = {"id": str(uuid4()), "kind": kind, **request.json}
        effect = effects.setdefault(request.headers["Idempotency-Key"], effect)
        if effect.get("to", "").startswith("slow@"):
            time.sleep(30)
        return effect

    @app.get("/ledger")
    def ledger():
        return list(effects.values())

    return app
