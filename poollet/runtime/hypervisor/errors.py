"""libvirt's errors as ours."""

import contextlib
from collections.abc import Callable, Iterator

import libvirt

from poollet.base.errors import Transient, describe

_MISSING = {
    libvirt.VIR_ERR_NO_DOMAIN,
    libvirt.VIR_ERR_NO_NETWORK,
    libvirt.VIR_ERR_NO_NWFILTER,
    libvirt.VIR_ERR_NO_NWFILTER_BINDING,
    libvirt.VIR_ERR_NO_SECRET,
}


class LibvirtFailure(Transient):
    """A call to libvirt has failed."""


class Missing(LibvirtFailure):
    """libvirt answered, and has no such object."""


class Declined(LibvirtFailure):
    """libvirt answered, and has undone what it began."""


class AlreadyUnplugging(LibvirtFailure):
    """The guest has been asked to let go of the device, and has yet to."""


def failure(message: str) -> LibvirtFailure:
    """The error for what libvirt or QEMU said. Neither has a code for `AlreadyUnplugging`."""
    if "in the process of unplug" in message:
        return AlreadyUnplugging(message)
    return LibvirtFailure(message)


def quietly(work: Callable[..., object], *arguments: object) -> None:
    with contextlib.suppress(libvirt.libvirtError):
        work(*arguments)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() in _MISSING:
            raise Missing(describe(error)) from None
        raise failure(describe(error)) from None
