"""One piece of long work, and what each kind of it must do."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from msgspec import Struct


class Waiter(NamedTuple):
    machine_id: str
    device: str  # its name


class Operation(Struct):
    """It is kept in the journal, so field names are the stored format."""

    id: str
    kind: str
    subject: str  # what it works on; there is one operation for each kind and subject
    tenant: str  # whose share of the host it uses
    waiters: set[Waiter]
    bytes_done: int = 0
    bytes_total: int = 0
    problem: str = ""  # of the last attempt. It stays during the next, so a condition is steady


class Work(ABC):
    """One kind of operation."""

    KIND: ClassVar[str]

    @abstractmethod
    async def attempt(self, operation: Operation) -> None:
        """Does the work, and notes its progress in `operation`.

        It is called again after an exception, and after a crash at any point. It is cancelled
        when nothing waits for it any more.
        """

    @abstractmethod
    async def is_done(self, operation: Operation) -> bool:
        """Whether the result is there, from an earlier attempt or from someone else."""
