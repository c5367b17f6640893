"""Holds all migrations of a host to its bandwidth, and counts their bytes."""

import asyncio
import time

import prometheus_client as prometheus

BYTES = prometheus.Counter(
    "poollet_migration_bytes", "What migrations have carried.", ["direction", "content"]
)

_BURST = 0.02  # seconds; shorter naps would cost more than they hold back


class Pace:
    def __init__(self, bytes_per_second: int) -> None:
        self._rate = bytes_per_second
        self._busy_until = 0.0

    async def carry(self, count: int, direction: str, content: str) -> None:
        BYTES.labels(direction, content).inc(count)
        now = time.monotonic()
        self._busy_until = max(self._busy_until, now) + count / self._rate
        if self._busy_until - now > _BURST:
            await asyncio.sleep(self._busy_until - now)
