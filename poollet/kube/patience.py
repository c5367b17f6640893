"""Waiting for the API."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from iri.base.repeats import Repeats
from poollet.kube.errors import ApiError

T = TypeVar("T")
log = structlog.get_logger()


async def patiently(attempt: Callable[[], Awaitable[T]], meanwhile: str) -> T:
    repeats = Repeats()
    while True:
        try:
            return await attempt()
        except ApiError as error:
            if repeats.is_news(error):
                log.info(meanwhile, cause=str(error))
            await asyncio.sleep(1)
