"""Where in a run an action is."""

from functools import lru_cache
from typing import NamedTuple

from sagaflow.core.log.states import Role


class Address(NamedTuple):
    """One action of one run: a step's name, an index for each loop around it, and a role.

    Items count from 0, and rounds from 1. Its text, such as `reserve[3]`, leaves the role out.
    It is stored, and keys derive from it.
    """

    name: str
    indexes: tuple[int, ...] = ()
    role: Role = Role.STEP

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str, role: str = Role.STEP) -> "Address":
        name, *indexes = text.split("[")
        return Address(name, tuple(int(index[:-1]) for index in indexes), Role(role))

    @property
    def step(self) -> "Address":
        return Address(self.name, self.indexes)

    @property
    def undo(self) -> "Address":
        return Address(self.name, self.indexes, Role.COMPENSATION)

    @property
    def condition(self) -> "Address":
        return Address(self.name, self.indexes, Role.CONDITION)

    @property
    def whole(self) -> "Address":
        """The same action, for all its items and rounds."""
        return Address(self.name, (), self.role)

    def label(self, name: str) -> str:
        """Another name with this item's indexes, such as `release[3]`."""
        return name + "".join([f"[{index}]" for index in self.indexes])

    def __str__(self) -> str:
        return self.label(self.name) if self.indexes else self.name
