"""Clears what a libvirtd leaves that is killed while it applies a NIC's filter.

libvirt has no record of those ebtables chains. They would block the next guest whose tap gets
the same name.
"""

import re
import socket

import structlog

from poollet.base.errors import Transient, describe
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.networks.bridge_xml import binding_xml, empty_filter_xml

log = structlog.get_logger()

_SWEEPER = "poollet-sweeper"


async def clear_stray_chains(hypervisor: Hypervisor) -> None:
    try:
        await hypervisor.unbind_filter(_SWEEPER)  # in case we died in the middle, last time
        chains = (await output_of("nft", "list", "chains", "bridge")).decode()
        with_chains = set(re.findall(r"chain libvirt-[IJOP]-(vnet\d+)", chains))
        # A tap that exists may be a guest's of another libvirtd.
        existing = {name for _, name in await in_thread(socket.if_nameindex)}
        if strays := with_chains - existing - await hypervisor.filtered_taps():
            # Taking a filter off a tap makes libvirt remove all of that tap's chains.
            await hypervisor.define_filter(_SWEEPER, empty_filter_xml(_SWEEPER))
            for tap in strays:
                await hypervisor.bind_filter(binding_xml(tap, _SWEEPER))
            await hypervisor.unbind_filter(_SWEEPER)
            log.warning("cleared filter chains that libvirtd left", taps=",".join(sorted(strays)))
        await hypervisor.remove_filter(_SWEEPER)
    except Transient as error:
        log.warning("can't look for filter chains that libvirtd left", cause=describe(error))
