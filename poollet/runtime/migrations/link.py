"""One connection between the two hosts of a migration, and the limit on their bandwidth."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import TypeVar

import msgspec
import prometheus_client as prometheus

from poollet.base.errors import Transient, describe
from poollet.runtime.migrations.messages import AnyMessage, Message, Refusal

M = TypeVar("M", bound=Message)

_LONGEST_MESSAGE = 32 << 20
_DECODER = msgspec.msgpack.Decoder(AnyMessage)
BYTES = prometheus.Counter(
    "poollet_migration_bytes", "What migrations have carried.", ["direction", "content"]
)

_BURST = 0.02  # seconds; shorter naps would cost more than they hold back


class LinkLost(Transient):
    """The connection to the other host has failed."""


class LinkClosed(LinkLost):
    """The other host knows why."""


class RefusedByTarget(Transient):
    """The target does not take the VM."""


class Link:
    """Sends and receives messages."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    async def send(self, message: Message) -> None:
        data = msgspec.msgpack.encode(message)
        with _as_lost():
            self.writer.write(len(data).to_bytes(4) + data)
            await self.writer.drain()

    async def receive(self, kind: type[M]) -> M:
        with _as_lost():
            length = int.from_bytes(await self.reader.readexactly(4))
            if length > _LONGEST_MESSAGE:
                raise LinkLost("the other host sends a message of over 32 MiB")
            message = _DECODER.decode(await self.reader.readexactly(length))
        if isinstance(message, Refusal):
            raise RefusedByTarget(message.cause)
        if not isinstance(message, kind):
            raise LinkLost(f"the other host sends {type(message).__name__} out of turn")
        return message

    def close(self) -> None:
        """After what was written has gone out."""
        self.writer.close()


@contextlib.contextmanager
def _as_lost() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise LinkClosed("the other host has closed the connection") from None
    except OSError as error:
        raise LinkLost(f"the connection to the other host is lost: {describe(error)}") from None
    except msgspec.DecodeError:
        raise LinkLost("the other host's poollet speaks otherwise: upgrade both") from None


class Pace:
    """Holds all migrations of a host to its bandwidth, and counts their bytes."""

    def __init__(self, bytes_per_second: int) -> None:
        self._rate = bytes_per_second
        self._busy_until = 0.0

    async def carry(self, count: int, direction: str, content: str) -> None:
        BYTES.labels(direction, content).inc(count)
        now = time.monotonic()
        self._busy_until = max(self._busy_until, now) + count / self._rate
        if self._busy_until - now > _BURST:
            await asyncio.sleep(self._busy_until - now)
