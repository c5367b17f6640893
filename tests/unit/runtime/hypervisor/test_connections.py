"""Debian ships no modular daemons. This stands in for virtqemud 9.0, as it was seen to act."""

import libvirt
import pytest

from poollet.runtime.hypervisor import Hypervisor, LibvirtFailure


class Cut(libvirt.libvirtError):
    def __init__(self):
        Exception.__init__(self, "internal error: client socket is closed")
        self.err = (libvirt.VIR_ERR_INTERNAL_ERROR, libvirt.VIR_FROM_RPC)


class Connection:
    """It reaches the other daemon once, and stays alive when that one restarts."""

    def __init__(self, daemon):
        self.daemon, self.life = daemon, daemon.life

    def isAlive(self):
        return True

    def numOfSecrets(self):
        self.daemon.calls += 1
        if self.life != self.daemon.life or self.daemon.is_down:
            raise Cut

    numOfNetworks = numOfNWFilters = numOfSecrets


class OtherDaemon:
    life, calls, is_down = 0, 0, False


@pytest.mark.parametrize("driver", ["secret", "network", "nwfilter"])
async def test_the_next_call_after_a_restart_works(monkeypatch, driver):
    daemon = OtherDaemon()
    monkeypatch.setattr("libvirt.open", lambda _: Connection(daemon))
    hypervisor = Hypervisor("qemu:///system")
    await hypervisor.try_driver(driver)
    daemon.life += 1
    await hypervisor.try_driver(driver)
    await hypervisor.try_driver(driver)
    assert daemon.calls == 4  # the broken connection was tried once, and not kept
    daemon.is_down = True
    with pytest.raises(LibvirtFailure, match="client socket is closed"):
        await hypervisor.try_driver(driver)
