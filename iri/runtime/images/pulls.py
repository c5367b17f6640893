"""Pulls in the background: one for each image, however many machines wait for it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import prometheus_client as prometheus

from iri.base.controller import backoff
from iri.base.errors import Transient, describe
from iri.base.tasks import in_thread
from iri.runtime.driver import Waiting
from iri.runtime.images.cache import Image, ImageCache
from iri.runtime.images.reference import Reference

PULLS = prometheus.Histogram(
    "poollet_image_pull_duration_seconds",
    "Image pulls.",
    ["result"],
    buckets=(1, 5, 15, 60, 300, 1800),
)
_LONGEST_REST = 30


@dataclass
class _Pull:
    waiters: set[str] = field(default_factory=set)
    task: asyncio.Task[None] | None = None
    failures: int = 0
    problem: str = ""
    not_before: float = 0


class Pulls:
    def __init__(self, cache: ImageCache, wake: Callable[[str], None]) -> None:
        self.cache = cache
        self._wake = wake
        self._pulls: dict[Reference, _Pull] = {}

    def image(self, name: str, machine_id: str) -> Image:
        """The cached image. Otherwise this raises, and the machine is woken when the pull ends."""
        reference, now = Reference.parse(name), time.monotonic()
        if image := self.cache.find(reference):
            return image
        self._pulls = {
            key: pull
            for key, pull in self._pulls.items()
            if pull.task or now < pull.not_before + 2 * _LONGEST_REST
        }
        pull = self._pulls.setdefault(reference, _Pull())
        pull.waiters.add(machine_id)
        if not pull.task and now >= pull.not_before:
            pull.task = asyncio.create_task(self._pull(reference, pull))
        if pull.problem:  # also during the next try, so that the condition stays steady
            raise Transient(f"image {name}: {pull.problem}")
        raise Waiting(f"pulling image {name}")

    async def _pull(self, reference: Reference, pull: _Pull) -> None:
        started = time.monotonic()
        try:
            await in_thread(lambda: self.cache.pull(reference))
            pull.problem = ""
        except Exception as error:
            pull.problem = describe(error)
            pull.failures += 1
            pull.not_before = time.monotonic() + backoff(pull.failures, 1, _LONGEST_REST)
        PULLS.labels("failed" if pull.problem else "done").observe(time.monotonic() - started)
        pull.task = None
        while pull.waiters:
            self._wake(pull.waiters.pop())
