"""Starts a worker's sweeper process, and starts it again if it ends."""

import base64
import logging
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Any

from sagaflow.core.values.envelope import Subscription
from sagaflow.settings import Settings

logger = logging.getLogger("sagaflow")

# In the environment and not the arguments, which other users can read: it holds passwords.
BRIEF_VARIABLE = "_SAGAFLOW_SWEEPER_BRIEF"


@dataclass(frozen=True)
class Brief:
    """All that a worker tells its sweeper process."""

    parent: int
    settings: Settings
    broker: dict[str, Any]
    log_level: int
    log_file: str | None
    subscriptions: dict[Subscription, str]


class Supervisor:
    """The thread that keeps a sweeper going. The worker's own timer stops without a broker."""

    def __init__(self, brief: Brief) -> None:
        self._environment = {
            **os.environ,
            BRIEF_VARIABLE: base64.b64encode(pickle.dumps(brief)).decode(),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self._stopping = threading.Event()
        self._process = self._spawn()
        threading.Thread(target=self._watch, name="sagaflow-supervisor", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._process.terminate()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-m", "sagaflow.runtime.sweeper.process"],
            env=self._environment,
            stdin=subprocess.DEVNULL,
        )

    def _watch(self) -> None:
        while True:
            code = self._process.wait()
            if self._stopping.wait(1):
                return
            logger.error("The sweeper ended with code %s. Starting another.", code)
            try:
                self._process = self._spawn()
            except OSError as error:
                logger.error("The sweeper could not be started: %s", error)
            if self._stopping.is_set():
                self.stop()
