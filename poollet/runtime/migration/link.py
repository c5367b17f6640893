"""One connection between the two hosts of a migration."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from poollet.base.errors import Transient, describe
from poollet.runtime.migration.messages import AnyMessage, Message, Refusal

M = TypeVar("M", bound=Message)

_LONGEST_MESSAGE = 32 << 20
_DECODER = msgspec.msgpack.Decoder(AnyMessage)


class LinkLost(Transient):
    pass


class LinkClosed(LinkLost):
    """The other host knows why."""


class RefusedByTarget(Transient):
    pass


class Link:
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
