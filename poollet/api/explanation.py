"""What `poollet explain` shows."""

from msgspec import Struct

from poollet.api.compute import Machine


class DeviceRow(Struct):
    """One device: whether it is asked for, and whether the VM has it."""

    kind: str
    name: str
    desired: str
    existing: str
    state: str


class OperationRow(Struct, rename="camel"):
    """A job that the VM waits for."""

    id: str
    kind: str
    subject: str
    bytes_done: int
    bytes_total: int


class Explanation(Struct, rename="camel"):
    """What a Machine waits for, and what the agent does next."""

    machine: str
    state: str
    vm: str = ""
    waits_for: list[str] = []
    devices: list[DeviceRow] = []
    next_calls: list[str] = []
    pool: str = ""
    operations: list[OperationRow] = []
    disk_sizes: dict[str, int] = {}  # of its local disks, in bytes
    macs: dict[str, str] = {}  # by NIC

    def __post_init__(self) -> None:
        # Between two steps of a start, none has a cause to report.
        if self.state == "Pending" and not (self.waits_for or self.next_calls):
            self.waits_for = ["its VM to start"]


class Usage(Struct, rename="camel"):
    """What a running Machine has used since its start, and the memory that it has now."""

    namespace: str
    name: str
    measured_at: int  # in nanoseconds, by its host's clock
    cpu_nanoseconds: int
    memory_bytes: int
    disk_read_bytes: int
    disk_written_bytes: int
    network_receive_bytes: int
    network_transmit_bytes: int


def as_reported(machine: Machine) -> Explanation:
    """By what the Machine's own host or the scheduler has said in its status."""
    status = machine.status
    reported = [each.message for each in status.conditions if each.message]
    if not (reported or status.observed_generation):
        reader = f"the agent of pool {machine.pool}" if machine.pool else "a scheduler"
        reported = [f"{reader} has not seen it yet: does one run?"]
    rows = [DeviceRow("volume", each.name, "", "", each.state) for each in status.volumes]
    rows += [DeviceRow("NIC", each.name, "", "", each.state) for each in status.network_interfaces]
    return Explanation(
        str(machine.key),
        status.state,
        vm=status.vm_id,
        waits_for=list(dict.fromkeys(reported)),
        devices=rows,
        pool=machine.pool,
    )
