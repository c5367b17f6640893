"""libvirt's errors as ours."""

import contextlib
from collections.abc import Callable, Iterator

import libvirt

from iri.base.errors import Transient, describe

_MISSING = {
    libvirt.VIR_ERR_NO_DOMAIN,
    libvirt.VIR_ERR_NO_NETWORK,
    libvirt.VIR_ERR_NO_NWFILTER,
    libvirt.VIR_ERR_NO_NWFILTER_BINDING,
    libvirt.VIR_ERR_NO_SECRET,
}


class LibvirtFailure(Transient):
    pass


class Missing(LibvirtFailure):
    """libvirt answered, and has no such object."""


class Declined(LibvirtFailure):
    """libvirt answered, and has undone what it began."""


def quietly(work: Callable[..., object], *arguments: object) -> None:
    with contextlib.suppress(libvirt.libvirtError):
        work(*arguments)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except libvirt.libvirtError as error:
        kind = Missing if error.get_error_code() in _MISSING else LibvirtFailure
        raise kind(describe(error)) from None
