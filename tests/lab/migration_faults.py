"""Holds a real migration in each of its phases, and strikes each of its parts there."""

import contextlib

import libvirt

from poollet.demo.tiny_guest import GREETING
from tests.lab.base import eventually, sh
from tests.lab.cloud import frozen

_LAST_MESSAGE = "the target is told to take over"


@contextlib.contextmanager
def preparing(cloud, web, target):
    with frozen(target.process):
        name = cloud.order(web, target)
        cloud.await_migration(name, lambda status: status["source"]["stage"] == "Offered")
        yield name


@contextlib.contextmanager
def copying(cloud, web, target):
    with cloud.copying(web, target) as (name, _):
        yield name


@contextlib.contextmanager
def switching(cloud, web, target):
    """The guest is paused on both hosts, and the source has sent its last message."""
    source = web.site
    sent = source.log.count(_LAST_MESSAGE)
    with cloud.copying(web, target) as (name, hurry), frozen(target.virt.libvirtd()):
        hurry()
        source.await_log(_LAST_MESSAGE, sent + 1)
        yield name


@contextlib.contextmanager
def unheard(cloud, web, target):
    """The guest runs on the target, and the source does not know."""
    source = web.site
    with contextlib.ExitStack() as stack:
        with switching(cloud, web, target) as name:
            stack.enter_context(frozen(source.process))
        eventually(lambda: web.state_on(target) == libvirt.VIR_DOMAIN_RUNNING)
        yield name


@contextlib.contextmanager
def finishing(cloud, web, target):
    """Both hosts know, and the Machine has yet to follow."""
    with cloud.copying(web, target) as (name, hurry), frozen(cloud.controller.process):
        hurry()
        cloud.await_migration(name, lambda status: status["source"]["stage"] == "Left")
        yield name


PHASES = {each.__name__: each for each in (preparing, copying, switching, unheard, finishing)}
PARTS = [
    *(f"{side} {part}" for part in ("agent", "libvirtd", "QEMU") for side in ("source", "target")),
    "controller",
    "API server",
    "link",
]


@contextlib.contextmanager
def struck(cloud, web, part, source, target):
    """It is dead in the body, and is back afterwards."""
    site = source if part.startswith("source") else target
    if part.endswith("agent"):
        site.kill()
        yield
        site.start()
    elif part.endswith("libvirtd"):
        site.virt.libvirtd().kill()
        yield
    elif part.endswith("QEMU"):
        if qemu := web.on(site).qemu:
            qemu.kill()
        yield
    elif part == "controller":
        cloud.controller.kill()
        yield
        cloud.controller.start()
    elif part == "API server":
        cloud.cluster.restart_api_server()
        yield
    else:
        with target.cut_off():
            yield
            eventually(lambda: pool_state(cloud, target) == "Offline")
            eventually(
                lambda: ":20253" not in sh(*source.there, "ss", "-tn", "state", "established")
            )


def pool_state(cloud, site):
    return cloud.api.get("MachinePool", site.pool)["status"]["state"]


def survive(cloud, web, phase, part):
    """Gives how the migration ended. If it failed, a retry must work."""
    source, target = web.site, web.elsewhere()
    written = web.rounds()
    boots = web.guest.serial_log.count(GREETING)
    with web.never_twice():
        with contextlib.ExitStack() as revival, PHASES[phase](cloud, web, target) as name:
            revival.enter_context(struck(cloud, web, part, source, target))
        status = cloud.outcome(name)
        cloud.await_ready()
        owner = target if status["phase"] == "Succeeded" else source
        web.assert_only_on(owner)
        # Until the copy begins, only the source has a QEMU. Without it, the guest moves cold.
        side = "target" if owner is target and phase != "preparing" else "source"
        if part == f"{side} QEMU":
            web.await_boot(boots + 1).assert_disks_have(written)
            web.resume_writing()
        web.assert_unharmed()
        if owner is source:
            web.guest.domain.migrateSetMaxSpeed(1 << 20)  # a fault can keep `copying` from that
            assert cloud.outcome(cloud.order(web, target))["phase"] == "Succeeded"
            web.assert_only_on(target)
            web.assert_unharmed()
    return status
