"""The shape of a saga, as each run stores it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache


@dataclass(frozen=True)
class Plan:
    steps: tuple[str, ...]
    # Lets a worker that lacks a step pass the run on to the right queue.
    queues: Mapping[str, str]

    @cached_property
    def stored(self) -> str:
        queues = {"queues": self.queues} if self.queues else {}
        return json.dumps({"steps": self.steps, **queues}, separators=(",", ":"))

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(stored: str) -> "Plan":
        fields = json.loads(stored)
        return Plan(tuple(fields["steps"]), fields.get("queues", {}))
