"""Flower for sagaflow's workers: celery -A shop flower --conf=config/flowerconfig.py

Flower can revoke tasks and shut workers down, so it leaves this machine only behind a login:
set FLOWER_BASIC_AUTH=user:password (or Flower's OAuth options) along with FLOWER_ADDRESS.
"""

from tornado.options import options

address = options.address or "127.0.0.1"  # Flower's own default is every interface.
enable_events = True  # Workers then need no -E.
tasks_columns = "name,uuid,state,args,kwargs,result,received,runtime,worker"


def _require_login_beyond_loopback():
    if options.address not in ("127.0.0.1", "::1", "localhost") and not (
        any(options.basic_auth or ()) or options.auth
    ):
        raise SystemExit(
            f"Flower would listen on {options.address or 'every interface'} with no login. "
            "Set FLOWER_BASIC_AUTH=user:password, or leave the address at 127.0.0.1."
        )


# A callback, because the command line is applied again after this file.
options.add_parse_callback(_require_login_beyond_loopback)
