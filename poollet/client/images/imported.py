"""The cluster's imported images. The API has each one's digest, and hosts have its files."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlencode

from msgspec import Struct

from iri.images import Reference, is_imported
from poollet.api.compute import Machine, MachinePool
from poollet.api.images import IMAGES_PATH, ImageSpec, MachineImage, image_key
from poollet.base.errors import Fatal
from poollet.base.tasks import items_in_thread
from poollet.base.text import nearest
from poollet.client.data import stored
from poollet.client.guest.subresources import read_all, subresource_in, subresource_of
from poollet.client.hosts.pools import find_pool
from poollet.client.session import Session
from poollet.client.waiting import Pending, follow
from poollet.images.fetching.saving import Progress
from poollet.images.transfer import packed
from poollet.kube.client import named
from poollet.kube.errors import Denied, NotServed

_FOR_ITS_POOL_TO_TELL = 60.0  # seconds


class Row(Struct):
    """One image, as `poollet image list --cluster` shows it."""

    name: str
    architecture: str  # these two are empty for one that is only its hosts' own
    digest: str
    pools: list[str]


def importable(name: str) -> Reference:
    if not is_imported(reference := Reference.parse(name)):
        raise Fatal(f"{name} starts with a registry: use a name like golden or team/golden:v2")
    return reference


async def record(session: Session, name: Reference, digest: str, pool: MachinePool) -> None:
    """Makes that pool's image the cluster's, and waits until other hosts can find it."""
    spec = ImageSpec(name=str(name), architecture=pool.architecture, digest=digest)
    image = MachineImage(metadata=named(image_key(spec.name, spec.architecture)), spec=spec)
    await session.kube.apply(image, "poollet")

    async def check(now: MachinePool) -> Pending | None:
        return None if str(name) in now.imported_images else Pending("waiting for its host")

    await follow(session, pool, check, _FOR_ITS_POOL_TO_TELL, str(name))


async def upload(
    session: Session,
    name: Reference,
    files: Mapping[str, Path],
    command_line: str,
    pool_name: str,
    progress: Progress,
) -> str:
    """Gives its digest."""
    pool = await (find_pool(session, pool_name) if pool_name else _any_pool(session))
    path = f"{IMAGES_PATH}{name}?{urlencode({'commandLine': command_line})}"
    subresource = await subresource_in(session, pool, path)
    digest = await read_all(subresource, "PUT", items_in_thread(packed(files, progress)))
    await record(session, name, digest.decode(), pool)
    return digest.decode()


async def publish(
    session: Session, machine: Machine, name: Reference, snapshot: str, volume: str, timeout: float
) -> str:
    """Gives its digest."""
    if not (snapshot or (machine.is_off and machine.spec.power == "Off")):
        raise Fatal(f"stop {machine.name} first, so that its disk is clean, or give --snapshot")
    async with stored.opened(session, str(machine.key), snapshot, "", timeout) as source:
        if len(source.disks) > 1 and not volume:
            raise Fatal(f"an image is one disk, so give --volume: {', '.join(source.disks)}")
        query = urlencode({**source.query, "volume": source.volume(volume)})
        subresource = await subresource_of(session, machine, f"export/{name}?{query}")
        session.progress.update(machine.name, "copying its disk")
        digest = (await read_all(subresource, "PUT")).decode()
    await record(session, name, digest, await find_pool(session, machine.pool))
    return digest


async def rows(session: Session) -> list[Row]:
    pools, _ = await session.kube.list(MachinePool)
    specs = [each.spec for each in await recorded(session)]
    found = [Row(each.name, each.architecture, each.digest, []) for each in specs]
    for pool in pools:
        for name in pool.imported_images:
            fitting = (
                r for r in found if r.name == name and r.architecture in ("", pool.architecture)
            )
            if not (row := next(fitting, None)):
                found.append(row := Row(name, "", "", []))
            row.pools.append(pool.name)
    return sorted(found, key=lambda each: (each.name, each.architecture))


async def recorded(session: Session) -> list[MachineImage]:
    with contextlib.suppress(Denied, NotServed):
        return (await session.kube.list(MachineImage))[0]
    return []


async def require_known(session: Session, name: Reference) -> None:
    known = [each.name for each in await rows(session)]
    if str(name) not in known:
        raise Fatal(f"the cluster has no image {name}{nearest(str(name), known)}")


async def remove(session: Session, name: Reference) -> None:
    """From each host that has it. Disks keep what they rest on."""
    for image in await recorded(session):
        if image.spec.name == str(name):
            await session.kube.delete(image)
    failures = []
    for pool in (await session.kube.list(MachinePool))[0]:
        try:
            if str(name) in pool.imported_images:
                await read_all(
                    await subresource_in(session, pool, f"{IMAGES_PATH}{name}"), "DELETE"
                )
        except Fatal as error:
            failures.append(f"pool {pool.name} still has it: {error}")
    if failures:
        raise Fatal("; ".join(failures))


async def _any_pool(session: Session) -> MachinePool:
    pools, _ = await session.kube.list(MachinePool)
    ready = [each for each in pools if each.status.state == "Ready" and each.architecture]
    if len({each.architecture for each in ready}) > 1:
        raise Fatal("the pools' architectures differ, so give a --pool that the image is for")
    if not ready:
        raise Fatal("no pool is Ready that can take an image")
    return min(ready, key=lambda each: each.is_cordoned)
