"""Concurrency in which nothing dies silently and nothing holds up an exit."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
AnyCoroutine = Coroutine[Any, Any, Any]


def cancel(task: asyncio.Task[Any]) -> None:
    """Repeats each second, as a library may swallow a cancellation or raise in its place."""
    if task.cancel():
        task.get_loop().call_later(1, cancel, task)


@contextlib.asynccontextmanager
async def background(*jobs: AnyCoroutine) -> AsyncIterator[None]:
    """Runs the jobs beside the body and cancels them after it. A job's failure is raised here."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            try:
                yield
            finally:
                for task in tasks:
                    cancel(task)
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


async def forever() -> None:
    await asyncio.Event().wait()


async def together(*jobs: AnyCoroutine) -> None:
    """Runs the jobs until one fails."""
    async with background(*jobs):
        await forever()


async def several_at_once(jobs: Iterable[Coroutine[Any, Any, T]], width: int = 16) -> list[T]:
    """Gives the results in any order. After a failure, those under way end, and no more begin."""
    waiting = iter(jobs)
    results: list[T] = []
    failures: list[Exception] = []

    async def work(job: Coroutine[Any, Any, T] | None) -> None:
        try:
            while job:
                results.append(await job)
                job = None if failures else next(waiting, None)
        except Exception as error:
            failures.append(error)

    await asyncio.gather(*map(work, itertools.islice(waiting, width)))
    if failures:
        raise failures[0]
    return results


async def items_in_thread(items: Iterator[bytes]) -> AsyncIterator[bytes]:
    """For an iterator that blocks. None of its items may be empty."""
    while item := await in_thread(next, items, b""):
        yield item


def start_thread(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread can be stuck without delaying other calls or the exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Makes a call that blocks, such as any on a file, without holding up the event loop."""
    return await asyncio.wrap_future(start_thread(lambda: work(*args, **kwargs)))


async def to_its_end(job: Coroutine[Any, Any, T]) -> T:
    """A cancellation waits for the job. Its thread would go on, and outlast any clean-up."""
    task = asyncio.create_task(job)
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])


async def first_of(*jobs: AnyCoroutine) -> None:
    """Runs the jobs until one ends."""
    ended = asyncio.Event()

    async def run(job: AnyCoroutine) -> None:
        await job
        ended.set()

    async with background(*map(run, jobs)):
        await ended.wait()
