from iri.v1alpha1 import event_pb2 as _event_pb2
from iri.v1alpha1 import machine_pb2 as _machine_pb2
from iri.v1alpha1 import meta_pb2 as _meta_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class IdRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class BytesResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Labels(_message.Message):
    __slots__ = ("labels",)
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Addresses(_message.Message):
    __slots__ = ("addresses",)
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("machine", "event", "capacity", "migration", "snapshot", "tunnels", "restore")
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    MIGRATION_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    TUNNELS_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    machine: _meta_pb2.ObjectMetadata
    event: _event_pb2.Event
    capacity: bool
    migration: str
    snapshot: str
    tunnels: bool
    restore: str
    def __init__(self, machine: _Optional[_Union[_meta_pb2.ObjectMetadata, _Mapping]] = ..., event: _Optional[_Union[_event_pb2.Event, _Mapping]] = ..., capacity: _Optional[bool] = ..., migration: _Optional[str] = ..., snapshot: _Optional[str] = ..., tunnels: _Optional[bool] = ..., restore: _Optional[str] = ...) -> None: ...

class DescribeHostRequest(_message.Message):
    __slots__ = ("promised",)
    class PromisedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROMISED_FIELD_NUMBER: _ClassVar[int]
    promised: _containers.ScalarMap[str, str]
    def __init__(self, promised: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Host(_message.Message):
    __slots__ = ("allocatable", "shortages", "networks", "imported_images", "max_migrations", "cpu_models", "addresses", "trash_bytes", "vms", "kept_bytes", "amounts", "architecture")
    class AllocatableEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class ShortagesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class AddressesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Addresses
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Addresses, _Mapping]] = ...) -> None: ...
    class TrashBytesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class VmsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class KeptBytesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class AmountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Amount
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Amount, _Mapping]] = ...) -> None: ...
    ALLOCATABLE_FIELD_NUMBER: _ClassVar[int]
    SHORTAGES_FIELD_NUMBER: _ClassVar[int]
    NETWORKS_FIELD_NUMBER: _ClassVar[int]
    IMPORTED_IMAGES_FIELD_NUMBER: _ClassVar[int]
    MAX_MIGRATIONS_FIELD_NUMBER: _ClassVar[int]
    CPU_MODELS_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    TRASH_BYTES_FIELD_NUMBER: _ClassVar[int]
    VMS_FIELD_NUMBER: _ClassVar[int]
    KEPT_BYTES_FIELD_NUMBER: _ClassVar[int]
    AMOUNTS_FIELD_NUMBER: _ClassVar[int]
    ARCHITECTURE_FIELD_NUMBER: _ClassVar[int]
    allocatable: _containers.ScalarMap[str, int]
    shortages: _containers.ScalarMap[str, str]
    networks: _containers.RepeatedScalarFieldContainer[str]
    imported_images: _containers.RepeatedScalarFieldContainer[str]
    max_migrations: int
    cpu_models: _containers.RepeatedScalarFieldContainer[str]
    addresses: _containers.MessageMap[str, Addresses]
    trash_bytes: _containers.ScalarMap[str, int]
    vms: _containers.ScalarMap[str, str]
    kept_bytes: _containers.ScalarMap[str, int]
    amounts: _containers.MessageMap[str, Amount]
    architecture: str
    def __init__(self, allocatable: _Optional[_Mapping[str, int]] = ..., shortages: _Optional[_Mapping[str, str]] = ..., networks: _Optional[_Iterable[str]] = ..., imported_images: _Optional[_Iterable[str]] = ..., max_migrations: _Optional[int] = ..., cpu_models: _Optional[_Iterable[str]] = ..., addresses: _Optional[_Mapping[str, Addresses]] = ..., trash_bytes: _Optional[_Mapping[str, int]] = ..., vms: _Optional[_Mapping[str, str]] = ..., kept_bytes: _Optional[_Mapping[str, int]] = ..., amounts: _Optional[_Mapping[str, Amount]] = ..., architecture: _Optional[str] = ...) -> None: ...

class Amount(_message.Message):
    __slots__ = ("used", "total")
    USED_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    used: int
    total: int
    def __init__(self, used: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...

class UsageResponse(_message.Message):
    __slots__ = ("usage",)
    USAGE_FIELD_NUMBER: _ClassVar[int]
    usage: _containers.RepeatedCompositeFieldContainer[Usage]
    def __init__(self, usage: _Optional[_Iterable[_Union[Usage, _Mapping]]] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("labels", "measured_at", "cpu_nanoseconds", "memory_bytes", "disk_read_bytes", "disk_written_bytes", "network_receive_bytes", "network_transmit_bytes")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MEASURED_AT_FIELD_NUMBER: _ClassVar[int]
    CPU_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_READ_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    NETWORK_RECEIVE_BYTES_FIELD_NUMBER: _ClassVar[int]
    NETWORK_TRANSMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    measured_at: int
    cpu_nanoseconds: int
    memory_bytes: int
    disk_read_bytes: int
    disk_written_bytes: int
    network_receive_bytes: int
    network_transmit_bytes: int
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ..., measured_at: _Optional[int] = ..., cpu_nanoseconds: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., disk_read_bytes: _Optional[int] = ..., disk_written_bytes: _Optional[int] = ..., network_receive_bytes: _Optional[int] = ..., network_transmit_bytes: _Optional[int] = ...) -> None: ...

class OfferClassesRequest(_message.Message):
    __slots__ = ("classes",)
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    classes: _containers.RepeatedCompositeFieldContainer[_machine_pb2.MachineClass]
    def __init__(self, classes: _Optional[_Iterable[_Union[_machine_pb2.MachineClass, _Mapping]]] = ...) -> None: ...

class Tunnels(_message.Message):
    __slots__ = ("port", "networks")
    PORT_FIELD_NUMBER: _ClassVar[int]
    NETWORKS_FIELD_NUMBER: _ClassVar[int]
    port: int
    networks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, port: _Optional[int] = ..., networks: _Optional[_Iterable[str]] = ...) -> None: ...

class SetPeersRequest(_message.Message):
    __slots__ = ("peers",)
    PEERS_FIELD_NUMBER: _ClassVar[int]
    peers: Peers
    def __init__(self, peers: _Optional[_Union[Peers, _Mapping]] = ...) -> None: ...

class Peers(_message.Message):
    __slots__ = ("own", "own_in_mesh", "clear", "encrypted", "problems", "is_clear_by_choice", "hosts", "public_ranges")
    class ClearEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Addresses
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Addresses, _Mapping]] = ...) -> None: ...
    class EncryptedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Addresses
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Addresses, _Mapping]] = ...) -> None: ...
    class ProblemsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    OWN_FIELD_NUMBER: _ClassVar[int]
    OWN_IN_MESH_FIELD_NUMBER: _ClassVar[int]
    CLEAR_FIELD_NUMBER: _ClassVar[int]
    ENCRYPTED_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    IS_CLEAR_BY_CHOICE_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_RANGES_FIELD_NUMBER: _ClassVar[int]
    own: str
    own_in_mesh: str
    clear: _containers.MessageMap[str, Addresses]
    encrypted: _containers.MessageMap[str, Addresses]
    problems: _containers.ScalarMap[str, str]
    is_clear_by_choice: bool
    hosts: _containers.RepeatedScalarFieldContainer[str]
    public_ranges: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, own: _Optional[str] = ..., own_in_mesh: _Optional[str] = ..., clear: _Optional[_Mapping[str, Addresses]] = ..., encrypted: _Optional[_Mapping[str, Addresses]] = ..., problems: _Optional[_Mapping[str, str]] = ..., is_clear_by_choice: _Optional[bool] = ..., hosts: _Optional[_Iterable[str]] = ..., public_ranges: _Optional[_Iterable[str]] = ...) -> None: ...

class SetTenantsRequest(_message.Message):
    __slots__ = ("tenants",)
    class TenantsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tenant
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tenant, _Mapping]] = ...) -> None: ...
    TENANTS_FIELD_NUMBER: _ClassVar[int]
    tenants: _containers.MessageMap[str, Tenant]
    def __init__(self, tenants: _Optional[_Mapping[str, Tenant]] = ...) -> None: ...

class Tenant(_message.Message):
    __slots__ = ("shared_images", "subnets", "storage_left")
    SHARED_IMAGES_FIELD_NUMBER: _ClassVar[int]
    SUBNETS_FIELD_NUMBER: _ClassVar[int]
    STORAGE_LEFT_FIELD_NUMBER: _ClassVar[int]
    shared_images: _containers.RepeatedScalarFieldContainer[str]
    subnets: _containers.RepeatedScalarFieldContainer[str]
    storage_left: int
    def __init__(self, shared_images: _Optional[_Iterable[str]] = ..., subnets: _Optional[_Iterable[str]] = ..., storage_left: _Optional[int] = ...) -> None: ...

class CreateVmRequest(_message.Message):
    __slots__ = ("machine", "extras")
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    machine: _machine_pb2.Machine
    extras: Extras
    def __init__(self, machine: _Optional[_Union[_machine_pb2.Machine, _Mapping]] = ..., extras: _Optional[_Union[Extras, _Mapping]] = ...) -> None: ...

class Extras(_message.Message):
    __slots__ = ("efi_vars", "profile", "restore", "undeletes")
    EFI_VARS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    UNDELETES_FIELD_NUMBER: _ClassVar[int]
    efi_vars: _containers.RepeatedCompositeFieldContainer[EfiVar]
    profile: Profile
    restore: Restore
    undeletes: str
    def __init__(self, efi_vars: _Optional[_Iterable[_Union[EfiVar, _Mapping]]] = ..., profile: _Optional[_Union[Profile, _Mapping]] = ..., restore: _Optional[_Union[Restore, _Mapping]] = ..., undeletes: _Optional[str] = ...) -> None: ...

class EfiVar(_message.Message):
    __slots__ = ("name", "uuid", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    uuid: str
    value: str
    def __init__(self, name: _Optional[str] = ..., uuid: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class Profile(_message.Message):
    __slots__ = ("firmware", "secure_boot", "tpm", "screen", "guest_agent", "cdroms", "boot_order", "sata", "e1000e", "cpu_model", "probe", "disk_buses")
    class DiskBusesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    FIRMWARE_FIELD_NUMBER: _ClassVar[int]
    SECURE_BOOT_FIELD_NUMBER: _ClassVar[int]
    TPM_FIELD_NUMBER: _ClassVar[int]
    SCREEN_FIELD_NUMBER: _ClassVar[int]
    GUEST_AGENT_FIELD_NUMBER: _ClassVar[int]
    CDROMS_FIELD_NUMBER: _ClassVar[int]
    BOOT_ORDER_FIELD_NUMBER: _ClassVar[int]
    SATA_FIELD_NUMBER: _ClassVar[int]
    E1000E_FIELD_NUMBER: _ClassVar[int]
    CPU_MODEL_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    DISK_BUSES_FIELD_NUMBER: _ClassVar[int]
    firmware: str
    secure_boot: bool
    tpm: bool
    screen: bool
    guest_agent: bool
    cdroms: _containers.RepeatedCompositeFieldContainer[CdRom]
    boot_order: _containers.RepeatedScalarFieldContainer[str]
    sata: bool
    e1000e: bool
    cpu_model: str
    probe: Probe
    disk_buses: _containers.ScalarMap[str, str]
    def __init__(self, firmware: _Optional[str] = ..., secure_boot: _Optional[bool] = ..., tpm: _Optional[bool] = ..., screen: _Optional[bool] = ..., guest_agent: _Optional[bool] = ..., cdroms: _Optional[_Iterable[_Union[CdRom, _Mapping]]] = ..., boot_order: _Optional[_Iterable[str]] = ..., sata: _Optional[bool] = ..., e1000e: _Optional[bool] = ..., cpu_model: _Optional[str] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., disk_buses: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CdRom(_message.Message):
    __slots__ = ("name", "image")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    name: str
    image: str
    def __init__(self, name: _Optional[str] = ..., image: _Optional[str] = ...) -> None: ...

class Probe(_message.Message):
    __slots__ = ("kind", "port", "text", "period_seconds", "failure_threshold")
    KIND_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PERIOD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    kind: str
    port: int
    text: str
    period_seconds: int
    failure_threshold: int
    def __init__(self, kind: _Optional[str] = ..., port: _Optional[int] = ..., text: _Optional[str] = ..., period_seconds: _Optional[int] = ..., failure_threshold: _Optional[int] = ...) -> None: ...

class UpdateVmRequest(_message.Message):
    __slots__ = ("machine_id", "update")
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    machine_id: str
    update: Update
    def __init__(self, machine_id: _Optional[str] = ..., update: _Optional[_Union[Update, _Mapping]] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("labels", "nic", "class_name", "profile", "restart_at", "hook", "ownership", "manifest", "take_snapshot", "delete_snapshot", "back_up", "restore", "commit_restore", "cancel_restore")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NIC_FIELD_NUMBER: _ClassVar[int]
    CLASS_NAME_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    RESTART_AT_FIELD_NUMBER: _ClassVar[int]
    HOOK_FIELD_NUMBER: _ClassVar[int]
    OWNERSHIP_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    TAKE_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    DELETE_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    BACK_UP_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    COMMIT_RESTORE_FIELD_NUMBER: _ClassVar[int]
    CANCEL_RESTORE_FIELD_NUMBER: _ClassVar[int]
    labels: Labels
    nic: _machine_pb2.NetworkInterface
    class_name: str
    profile: Profile
    restart_at: int
    hook: Hook
    ownership: Ownership
    manifest: bytes
    take_snapshot: SnapshotRef
    delete_snapshot: SnapshotRef
    back_up: BackupJob
    restore: Restore
    commit_restore: str
    cancel_restore: EndedRestore
    def __init__(self, labels: _Optional[_Union[Labels, _Mapping]] = ..., nic: _Optional[_Union[_machine_pb2.NetworkInterface, _Mapping]] = ..., class_name: _Optional[str] = ..., profile: _Optional[_Union[Profile, _Mapping]] = ..., restart_at: _Optional[int] = ..., hook: _Optional[_Union[Hook, _Mapping]] = ..., ownership: _Optional[_Union[Ownership, _Mapping]] = ..., manifest: _Optional[bytes] = ..., take_snapshot: _Optional[_Union[SnapshotRef, _Mapping]] = ..., delete_snapshot: _Optional[_Union[SnapshotRef, _Mapping]] = ..., back_up: _Optional[_Union[BackupJob, _Mapping]] = ..., restore: _Optional[_Union[Restore, _Mapping]] = ..., commit_restore: _Optional[str] = ..., cancel_restore: _Optional[_Union[EndedRestore, _Mapping]] = ...) -> None: ...

class Ownership(_message.Message):
    __slots__ = ("state", "machine_generation")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CONFIRMED: _ClassVar[Ownership.State]
        UNCONFIRMED: _ClassVar[Ownership.State]
        ORPHANED: _ClassVar[Ownership.State]
        STALE_SPEC: _ClassVar[Ownership.State]
        MOVING: _ClassVar[Ownership.State]
    CONFIRMED: Ownership.State
    UNCONFIRMED: Ownership.State
    ORPHANED: Ownership.State
    STALE_SPEC: Ownership.State
    MOVING: Ownership.State
    STATE_FIELD_NUMBER: _ClassVar[int]
    MACHINE_GENERATION_FIELD_NUMBER: _ClassVar[int]
    state: Ownership.State
    machine_generation: int
    def __init__(self, state: _Optional[_Union[Ownership.State, str]] = ..., machine_generation: _Optional[int] = ...) -> None: ...

class Hook(_message.Message):
    __slots__ = ("id", "command", "timeout_seconds")
    ID_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    command: _containers.RepeatedScalarFieldContainer[str]
    timeout_seconds: int
    def __init__(self, id: _Optional[str] = ..., command: _Optional[_Iterable[str]] = ..., timeout_seconds: _Optional[int] = ...) -> None: ...

class GetDetailsRequest(_message.Message):
    __slots__ = ("machine_id", "with_disk_sizes")
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    WITH_DISK_SIZES_FIELD_NUMBER: _ClassVar[int]
    machine_id: str
    with_disk_sizes: bool
    def __init__(self, machine_id: _Optional[str] = ..., with_disk_sizes: _Optional[bool] = ...) -> None: ...

class Details(_message.Message):
    __slots__ = ("profile", "pending_changes", "restart_requested_at", "is_restarting", "readiness", "why_not_ready", "guest_addresses", "knows_guest_addresses", "migration_stage", "hook", "hook_has_passed", "hook_problem", "ownership", "jobs", "disk_sizes", "restore", "ended_restores", "macs", "not_taken", "why_not_hot_plugged")
    class Readiness(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNKNOWN: _ClassVar[Details.Readiness]
        READY: _ClassVar[Details.Readiness]
        NOT_READY: _ClassVar[Details.Readiness]
    UNKNOWN: Details.Readiness
    READY: Details.Readiness
    NOT_READY: Details.Readiness
    class DiskSizesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class EndedRestoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class MacsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    PENDING_CHANGES_FIELD_NUMBER: _ClassVar[int]
    RESTART_REQUESTED_AT_FIELD_NUMBER: _ClassVar[int]
    IS_RESTARTING_FIELD_NUMBER: _ClassVar[int]
    READINESS_FIELD_NUMBER: _ClassVar[int]
    WHY_NOT_READY_FIELD_NUMBER: _ClassVar[int]
    GUEST_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    KNOWS_GUEST_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    MIGRATION_STAGE_FIELD_NUMBER: _ClassVar[int]
    HOOK_FIELD_NUMBER: _ClassVar[int]
    HOOK_HAS_PASSED_FIELD_NUMBER: _ClassVar[int]
    HOOK_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    OWNERSHIP_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    DISK_SIZES_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    ENDED_RESTORES_FIELD_NUMBER: _ClassVar[int]
    MACS_FIELD_NUMBER: _ClassVar[int]
    NOT_TAKEN_FIELD_NUMBER: _ClassVar[int]
    WHY_NOT_HOT_PLUGGED_FIELD_NUMBER: _ClassVar[int]
    profile: Profile
    pending_changes: _containers.RepeatedScalarFieldContainer[str]
    restart_requested_at: int
    is_restarting: bool
    readiness: Details.Readiness
    why_not_ready: str
    guest_addresses: _containers.RepeatedScalarFieldContainer[str]
    knows_guest_addresses: bool
    migration_stage: str
    hook: Hook
    hook_has_passed: bool
    hook_problem: str
    ownership: Ownership
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    disk_sizes: _containers.ScalarMap[str, int]
    restore: OpenRestore
    ended_restores: _containers.ScalarMap[str, str]
    macs: _containers.ScalarMap[str, str]
    not_taken: _containers.RepeatedScalarFieldContainer[str]
    why_not_hot_plugged: str
    def __init__(self, profile: _Optional[_Union[Profile, _Mapping]] = ..., pending_changes: _Optional[_Iterable[str]] = ..., restart_requested_at: _Optional[int] = ..., is_restarting: _Optional[bool] = ..., readiness: _Optional[_Union[Details.Readiness, str]] = ..., why_not_ready: _Optional[str] = ..., guest_addresses: _Optional[_Iterable[str]] = ..., knows_guest_addresses: _Optional[bool] = ..., migration_stage: _Optional[str] = ..., hook: _Optional[_Union[Hook, _Mapping]] = ..., hook_has_passed: _Optional[bool] = ..., hook_problem: _Optional[str] = ..., ownership: _Optional[_Union[Ownership, _Mapping]] = ..., jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., disk_sizes: _Optional[_Mapping[str, int]] = ..., restore: _Optional[_Union[OpenRestore, _Mapping]] = ..., ended_restores: _Optional[_Mapping[str, str]] = ..., macs: _Optional[_Mapping[str, str]] = ..., not_taken: _Optional[_Iterable[str]] = ..., why_not_hot_plugged: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "kind", "subject", "bytes_done", "bytes_total")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    BYTES_DONE_FIELD_NUMBER: _ClassVar[int]
    BYTES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: str
    subject: str
    bytes_done: int
    bytes_total: int
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[str] = ..., subject: _Optional[str] = ..., bytes_done: _Optional[int] = ..., bytes_total: _Optional[int] = ...) -> None: ...

class PurgeVmRequest(_message.Message):
    __slots__ = ("machine_id", "key")
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    machine_id: str
    key: str
    def __init__(self, machine_id: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class DiscardRetainedDisksRequest(_message.Message):
    __slots__ = ("name", "key")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    name: str
    key: str
    def __init__(self, name: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class ReadLogRequest(_message.Message):
    __slots__ = ("machine_id", "follow")
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    machine_id: str
    follow: bool
    def __init__(self, machine_id: _Optional[str] = ..., follow: _Optional[bool] = ...) -> None: ...

class OpenStreamRequest(_message.Message):
    __slots__ = ("machine_id", "port")
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    machine_id: str
    port: int
    def __init__(self, machine_id: _Optional[str] = ..., port: _Optional[int] = ...) -> None: ...

class MigrationRef(_message.Message):
    __slots__ = ("id", "name", "machine_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    machine_id: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., machine_id: _Optional[str] = ...) -> None: ...

class OfferVmRequest(_message.Message):
    __slots__ = ("migration", "cold", "dry_run")
    MIGRATION_FIELD_NUMBER: _ClassVar[int]
    COLD_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    migration: MigrationRef
    cold: bool
    dry_run: bool
    def __init__(self, migration: _Optional[_Union[MigrationRef, _Mapping]] = ..., cold: _Optional[bool] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class ExpectVmRequest(_message.Message):
    __slots__ = ("migration", "certificate", "expected")
    MIGRATION_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    migration: MigrationRef
    certificate: str
    expected: Expected
    def __init__(self, migration: _Optional[_Union[MigrationRef, _Mapping]] = ..., certificate: _Optional[str] = ..., expected: _Optional[_Union[Expected, _Mapping]] = ...) -> None: ...

class Expected(_message.Message):
    __slots__ = ("labels", "references")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    REFERENCES_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    references: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ..., references: _Optional[_Iterable[str]] = ...) -> None: ...

class SendVmRequest(_message.Message):
    __slots__ = ("migration_id", "host", "port", "certificate")
    MIGRATION_ID_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    migration_id: str
    host: str
    port: int
    certificate: str
    def __init__(self, migration_id: _Optional[str] = ..., host: _Optional[str] = ..., port: _Optional[int] = ..., certificate: _Optional[str] = ...) -> None: ...

class ConcludeMigrationRequest(_message.Message):
    __slots__ = ("migration_id", "outcome")
    MIGRATION_ID_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    migration_id: str
    outcome: str
    def __init__(self, migration_id: _Optional[str] = ..., outcome: _Optional[str] = ...) -> None: ...

class MigrationsResponse(_message.Message):
    __slots__ = ("migrations",)
    MIGRATIONS_FIELD_NUMBER: _ClassVar[int]
    migrations: _containers.RepeatedCompositeFieldContainer[Migration]
    def __init__(self, migrations: _Optional[_Iterable[_Union[Migration, _Mapping]]] = ...) -> None: ...

class Migration(_message.Message):
    __slots__ = ("ref", "stage", "certificate", "port", "bytes_done", "bytes_total", "problem", "is_targets_fault", "has_succeeded")
    REF_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    BYTES_DONE_FIELD_NUMBER: _ClassVar[int]
    BYTES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    IS_TARGETS_FAULT_FIELD_NUMBER: _ClassVar[int]
    HAS_SUCCEEDED_FIELD_NUMBER: _ClassVar[int]
    ref: MigrationRef
    stage: str
    certificate: str
    port: int
    bytes_done: int
    bytes_total: int
    problem: str
    is_targets_fault: bool
    has_succeeded: bool
    def __init__(self, ref: _Optional[_Union[MigrationRef, _Mapping]] = ..., stage: _Optional[str] = ..., certificate: _Optional[str] = ..., port: _Optional[int] = ..., bytes_done: _Optional[int] = ..., bytes_total: _Optional[int] = ..., problem: _Optional[str] = ..., is_targets_fault: _Optional[bool] = ..., has_succeeded: _Optional[bool] = ...) -> None: ...

class SnapshotRef(_message.Message):
    __slots__ = ("id", "name", "description")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    description: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., description: _Optional[str] = ...) -> None: ...

class SnapshotsResponse(_message.Message):
    __slots__ = ("snapshots",)
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    snapshots: _containers.RepeatedCompositeFieldContainer[Snapshot]
    def __init__(self, snapshots: _Optional[_Iterable[_Union[Snapshot, _Mapping]]] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("id", "name", "stage", "taken_at", "consistency", "message", "disk_sizes", "upload", "machine_id", "description", "expires_at")
    class DiskSizesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TAKEN_AT_FIELD_NUMBER: _ClassVar[int]
    CONSISTENCY_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DISK_SIZES_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    stage: str
    taken_at: int
    consistency: str
    message: str
    disk_sizes: _containers.ScalarMap[str, int]
    upload: Upload
    machine_id: str
    description: str
    expires_at: int
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., stage: _Optional[str] = ..., taken_at: _Optional[int] = ..., consistency: _Optional[str] = ..., message: _Optional[str] = ..., disk_sizes: _Optional[_Mapping[str, int]] = ..., upload: _Optional[_Union[Upload, _Mapping]] = ..., machine_id: _Optional[str] = ..., description: _Optional[str] = ..., expires_at: _Optional[int] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("is_done", "problem", "bytes_done", "bytes_total")
    IS_DONE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    BYTES_DONE_FIELD_NUMBER: _ClassVar[int]
    BYTES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    is_done: bool
    problem: str
    bytes_done: int
    bytes_total: int
    def __init__(self, is_done: _Optional[bool] = ..., problem: _Optional[str] = ..., bytes_done: _Optional[int] = ..., bytes_total: _Optional[int] = ...) -> None: ...

class Stored(_message.Message):
    __slots__ = ("machine_id", "snapshot_id", "target", "namespace")
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    machine_id: str
    snapshot_id: str
    target: Target
    namespace: str
    def __init__(self, machine_id: _Optional[str] = ..., snapshot_id: _Optional[str] = ..., target: _Optional[_Union[Target, _Mapping]] = ..., namespace: _Optional[str] = ...) -> None: ...

class ReadFilesRequest(_message.Message):
    __slots__ = ("stored", "question", "path")
    STORED_FIELD_NUMBER: _ClassVar[int]
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    stored: Stored
    question: str
    path: str
    def __init__(self, stored: _Optional[_Union[Stored, _Mapping]] = ..., question: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class ExportDiskRequest(_message.Message):
    __slots__ = ("stored", "volume", "suffix")
    STORED_FIELD_NUMBER: _ClassVar[int]
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    SUFFIX_FIELD_NUMBER: _ClassVar[int]
    stored: Stored
    volume: str
    suffix: str
    def __init__(self, stored: _Optional[_Union[Stored, _Mapping]] = ..., volume: _Optional[str] = ..., suffix: _Optional[str] = ...) -> None: ...

class GetKernelRequest(_message.Message):
    __slots__ = ("machine_id", "volume")
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    machine_id: str
    volume: str
    def __init__(self, machine_id: _Optional[str] = ..., volume: _Optional[str] = ...) -> None: ...

class Kernel(_message.Message):
    __slots__ = ("files", "command_line")
    FILES_FIELD_NUMBER: _ClassVar[int]
    COMMAND_LINE_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedScalarFieldContainer[str]
    command_line: str
    def __init__(self, files: _Optional[_Iterable[str]] = ..., command_line: _Optional[str] = ...) -> None: ...

class Target(_message.Message):
    __slots__ = ("repository", "environment", "repository_id")
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    repository: str
    environment: _containers.ScalarMap[str, bytes]
    repository_id: str
    def __init__(self, repository: _Optional[str] = ..., environment: _Optional[_Mapping[str, bytes]] = ..., repository_id: _Optional[str] = ...) -> None: ...

class OpenTargetRequest(_message.Message):
    __slots__ = ("target", "may_initialize")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    MAY_INITIALIZE_FIELD_NUMBER: _ClassVar[int]
    target: Target
    may_initialize: bool
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., may_initialize: _Optional[bool] = ...) -> None: ...

class OpenTargetResponse(_message.Message):
    __slots__ = ("repository_id",)
    REPOSITORY_ID_FIELD_NUMBER: _ClassVar[int]
    repository_id: str
    def __init__(self, repository_id: _Optional[str] = ...) -> None: ...

class BackupJob(_message.Message):
    __slots__ = ("snapshot_id", "target", "description", "series", "keep")
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    snapshot_id: str
    target: Target
    description: bytes
    series: str
    keep: int
    def __init__(self, snapshot_id: _Optional[str] = ..., target: _Optional[_Union[Target, _Mapping]] = ..., description: _Optional[bytes] = ..., series: _Optional[str] = ..., keep: _Optional[int] = ...) -> None: ...

class ListBackupsRequest(_message.Message):
    __slots__ = ("target", "namespace")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    target: Target
    namespace: str
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., namespace: _Optional[str] = ...) -> None: ...

class Backups(_message.Message):
    __slots__ = ("backups", "gap")
    BACKUPS_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    backups: _containers.RepeatedCompositeFieldContainer[Backup]
    gap: str
    def __init__(self, backups: _Optional[_Iterable[_Union[Backup, _Mapping]]] = ..., gap: _Optional[str] = ...) -> None: ...

class Backup(_message.Message):
    __slots__ = ("id", "name", "machine_name", "taken_at", "consistency", "machine_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MACHINE_NAME_FIELD_NUMBER: _ClassVar[int]
    TAKEN_AT_FIELD_NUMBER: _ClassVar[int]
    CONSISTENCY_FIELD_NUMBER: _ClassVar[int]
    MACHINE_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    machine_name: str
    taken_at: int
    consistency: str
    machine_id: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., machine_name: _Optional[str] = ..., taken_at: _Optional[int] = ..., consistency: _Optional[str] = ..., machine_id: _Optional[str] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ("target", "namespace", "id")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    target: Target
    namespace: str
    id: str
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., namespace: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class Restore(_message.Message):
    __slots__ = ("id", "snapshot_id", "target", "undo", "keeps_tpm", "source_namespace", "is_import")
    ID_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    UNDO_FIELD_NUMBER: _ClassVar[int]
    KEEPS_TPM_FIELD_NUMBER: _ClassVar[int]
    SOURCE_NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    IS_IMPORT_FIELD_NUMBER: _ClassVar[int]
    id: str
    snapshot_id: str
    target: Target
    undo: SnapshotRef
    keeps_tpm: bool
    source_namespace: str
    is_import: bool
    def __init__(self, id: _Optional[str] = ..., snapshot_id: _Optional[str] = ..., target: _Optional[_Union[Target, _Mapping]] = ..., undo: _Optional[_Union[SnapshotRef, _Mapping]] = ..., keeps_tpm: _Optional[bool] = ..., source_namespace: _Optional[str] = ..., is_import: _Optional[bool] = ...) -> None: ...

class OpenRestore(_message.Message):
    __slots__ = ("id", "stage", "lacks_keys")
    ID_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    LACKS_KEYS_FIELD_NUMBER: _ClassVar[int]
    id: str
    stage: str
    lacks_keys: bool
    def __init__(self, id: _Optional[str] = ..., stage: _Optional[str] = ..., lacks_keys: _Optional[bool] = ...) -> None: ...

class EndedRestore(_message.Message):
    __slots__ = ("id", "why")
    ID_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    id: str
    why: str
    def __init__(self, id: _Optional[str] = ..., why: _Optional[str] = ...) -> None: ...

class Manifest(_message.Message):
    __slots__ = ("manifest", "ignition_data")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    IGNITION_DATA_FIELD_NUMBER: _ClassVar[int]
    manifest: bytes
    ignition_data: bytes
    def __init__(self, manifest: _Optional[bytes] = ..., ignition_data: _Optional[bytes] = ...) -> None: ...

class TrashResponse(_message.Message):
    __slots__ = ("entries",)
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[TrashEntry]
    def __init__(self, entries: _Optional[_Iterable[_Union[TrashEntry, _Mapping]]] = ...) -> None: ...

class TrashEntry(_message.Message):
    __slots__ = ("id", "labels", "deleted_at", "expires_at", "bytes_used", "snapshots")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    DELETED_AT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    BYTES_USED_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    labels: _containers.ScalarMap[str, str]
    deleted_at: int
    expires_at: int
    bytes_used: int
    snapshots: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., deleted_at: _Optional[int] = ..., expires_at: _Optional[int] = ..., bytes_used: _Optional[int] = ..., snapshots: _Optional[_Iterable[str]] = ...) -> None: ...
