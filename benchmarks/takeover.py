"""Taking over from the real libvirt-provider."""

from benchmarks.results import Row
from iri.service import RuntimeFailure
from iri.v1alpha1 import machine_pb2 as iri
from tests.lab.base import eventually
from tests.lab.host import POOLLET, Daemon, runtime_client
from tests.lab.ironcore import BIN, libvirt_provider, runtime_flags
from tests.lab.virt import Guest

COUNT = 20


def takeover(lab):
    row = Row(f"start to {COUNT} running VMs taken over")
    if not BIN:
        return ()
    flags = runtime_flags(lab.folder, lab.virt)
    theirs = libvirt_provider(lab.folder, flags).launch()
    ours = Daemon([POOLLET, "runtime"], lab.folder, flags | {"state_dir": lab.folder / "heir"})
    disk = {"name": "data", "device": "oda", "local_disk": {"size_bytes": 1 << 20}}
    try:
        with runtime_client(flags["address"]) as runtime:
            for _ in range(COUNT):
                wanted = iri.Machine(metadata={}, spec={"class_name": "tiny", "volumes": [disk]})
                guest = Guest(lab.virt, runtime.create_machine(wanted).metadata.id)
                eventually(
                    lambda guest=guest: (
                        guest.id in lab.virt.domain_ids() and guest.domain.state()[0] == 1
                    )
                )
                guest.domain.suspend()
            theirs.kill()

            def all_run():
                try:
                    states = [each.status.state for each in runtime.list_machines()]
                except RuntimeFailure:
                    return False
                return states == [iri.MACHINE_RUNNING] * COUNT

            with row.timing():
                ours.launch()
                eventually(all_run, every=0.03)
    finally:
        theirs.kill()
        ours.kill()
    return (row,)
