"""The sweeper that a worker starts: a fresh interpreter, which inherits no lock or socket."""

import base64
import logging
import os
import pickle
import signal
import threading
import time

from celery import Celery

from sagaflow.runtime.sweeper.supervisor import BRIEF_VARIABLE, Brief
from sagaflow.runtime.sweeper.sweeper import Sweeper


def _exit_with(parent: int) -> None:
    """Not left to the worker, which may be killed; and abrupt, since every pass is atomic."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group.
    brief: Brief = pickle.loads(base64.b64decode(os.environ.pop(BRIEF_VARIABLE)))
    threading.Thread(target=_exit_with, args=(brief.parent,), daemon=True).start()
    logging.basicConfig(
        level=brief.log_level,
        filename=brief.log_file,
        format="[%(asctime)s: %(levelname)s/Sweeper] %(message)s",
    )
    celery = Celery("sagaflow-sweeper", loader="app", fixups=[])
    celery.conf.update(brief.broker)
    Sweeper(celery, brief.settings, brief.subscriptions).run(threading.Event())


if __name__ == "__main__":
    main()
