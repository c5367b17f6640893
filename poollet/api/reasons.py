"""The reasons in conditions. Their docstrings, cause and way out, go into the manual.

A Machine also shows the reasons of its VM, which are the runtime's.
"""

from enum import StrEnum


class MachineReason(StrEnum):
    """`Ready` is True while the Machine's VM runs.

    `VolumesReady` and `NetworkInterfacesReady` are True while exactly the listed devices are
    attached. `Ready` can be True and yet have one of the reasons below, with a message.
    `GuestReady` tells how the profile's probe went. `HardwareApplied` is False while the VM lacks
    the class or the profile that the Machine asks for.
    """

    RUNNING = "Running"
    """QEMU runs. This says nothing of the guest's health."""
    SHUTDOWN = "Shutdown"
    """The VM is off, as `power` asks."""
    ATTACHED = "Attached"
    """All listed devices of that kind are attached."""
    PENDING = "Pending"
    """The VM is about to start, or a device is being attached or detached."""
    TERMINATING = "Terminating"
    """The Machine is being deleted, and its guest is shutting down.

    Nothing: its power is cut after `--gc-vm-graceful-shutdown-timeout`."""
    LEAVING = "Leaving"
    """It is to be removed, and waits for its fleet's hook, or for the controller.

    Nothing, if the controller runs."""
    HOOK_FAILED = "HookFailed"
    """Its fleet's `beforeRemoval` has failed, or is late. The guest runs on meanwhile.

    Mend the cause, or [skip the hook](../how-to/fleets.md#leaving-in-good-order)."""
    TERMINATED = "Terminated"
    """Another runtime than ours reports that the VM has ended for good.

    Delete the Machine."""
    UNSCHEDULABLE = "Unschedulable"
    """The Machine has no pool, and none fits. The message counts each cause.

    Add capacity, correct its class, selector or tolerations, or remove `poollet.dev/hold`."""
    POOL_NOT_FOUND = "PoolNotFound"
    """`machinePoolRef` names no MachinePool.

    Start that pool's agent, or correct the name, which can be done only while this shows."""
    POOL_OFFLINE = "PoolOffline"
    """The agent of its pool is silent, so nobody knows how the VM is. It may well run.

    Bring the agent back. If the host is off, [fence it](../how-to/migration.md#a-lost-host)."""
    HOST_LOST = "HostLost"
    """Its host was fenced, and it has a local disk there, or no other pool fits it.

    Bring the host back, add capacity, `poollet recover` it, or delete the Machine."""
    HOST_OFF = "HostOff"
    """A PowerSwitch has switched its host off, and it does not ask for failover.

    Switch the host on again, or `poollet fence` the pool, or `poollet recover` the Machine."""
    WOULD_RESTART = "WouldRestart"
    """Of `CanFailOver`: if its host died now, it would start in another pool."""
    WOULD_RECOVER = "WouldRecover"
    """The same, with local disks from its newest backup."""
    WOULD_NOT_RESTART = "WouldNotRestart"
    """Of `CanFailOver`: it asks for failover, and would not get it.

    Mend what the message names. `poollet drill POOL` checks again."""
    WOULD_NOT_RECOVER = "WouldNotRecover"
    """The same, for one that asks for failover from a backup.

    Mend what the message names."""
    HOST_RETURNED = "HostReturned"
    """Of `HasFormerDisks`: it was recovered from a backup, and its old host has newer disks.

    On that host, `poollet orphan export` gives each as a file. Then `poollet orphan delete` it."""
    MIGRATED = "Migrated"
    """In `Moving`: a migration has taken the VM to that pool, and the Machine follows."""
    FENCED = "Fenced"
    """In `Moving`: its host was fenced, so it gets a new VM in that pool."""
    CLASS_NOT_READY = "MachineClassNotReady"
    """Its MachineClass is missing or malformed, or the host does not offer it.

    Create or correct the class. The message says what is wrong with it."""
    NO_ROOM = "NoRoom"
    """The host has too few free CPUs, memory or GPUs for the class. A VM keeps its old size.

    Delete another Machine there, or raise `--cpu-overcommit`. Machines that are off count too."""
    IGNITION_NOT_READY = "IgnitionNotReady"
    """The Secret in `ignitionRef`, or its key, is missing.

    Create it."""
    VOLUME_NOT_READY = "VolumeNotReady"
    """A volume can't be attached, changed or detached yet.

    The message names the volume and the cause. `poollet explain NAME` shows all of them."""
    VOLUME_BEING_MADE = "VolumeBeingMade"
    """The image of a Volume is being pulled, copied or encrypted."""
    NIC_NOT_READY = "NetworkInterfaceNotReady"
    """A NIC can't be attached, changed or detached yet.

    The message names the NIC and the cause. `poollet explain NAME` shows all of them."""
    PROFILE_NOT_READY = "MachineProfileNotReady"
    """Its MachineProfile is missing, can't be read, or does not fit it. A VM keeps what it has.

    Create or correct the profile."""
    NOT_TAKEN = "NotTaken"
    """The VM has its new CPUs or memory, and the guest is not seen to use them.

    Restart it, or bring them online there, as with `chcpu` and `chmem`."""
    RESTART_REQUIRED = "RestartRequired"
    """The VM gets its new CPUs, memory or profile at its next start. The capacity is reserved.

    Run `poollet restart NAME`. A reboot inside the guest is not enough."""
    RESTART_REFUSED = "RestartRefused"
    """`poollet.dev/restart` is no time, or not the latest so far, or the runtime is not ours.

    Run `poollet restart NAME` again, or remove the annotation."""
    RESTORE_NOT_READY = "RestoreNotReady"
    """The MachineRestore in `poollet.dev/starts-from` is missing, is not that far, or has failed.

    Look at that object."""
    RESIZE_REFUSED = "ResizeRefused"
    """The VM keeps its size, since its GPUs would change, or its runtime can't resize.

    Set `machineClassRef` back."""
    APPLIED = "Applied"
    """The VM has the class and the profile that the Machine asks for."""
    PROBE_PASSED = "ProbePassed"
    """The guest has passed its profile's probe."""
    PROBE_FAILED = "ProbeFailed"
    """The guest has not passed its profile's probe, or no longer does. It is left running.

    Wait for it to boot, or look at it with `poollet logs NAME`."""
    REFUSED = "Refused"
    """The runtime does not accept what the Machine asks for, such as a malformed image name.

    Correct what the message names."""
    READ_ONLY_ONCE = "ReadOnlyOnce"
    """`ignitionRef`, `guestConfig` or `efiVars` was edited after the VM was made.

    Undo the edit, or make a new Machine."""
    EFI_VARS_UNSUPPORTED = "EfiVarsUnsupported"
    """The VM runs without its `efiVars`, since another runtime than ours can't set them.

    Remove them, or make the Machine on a host with poollet's runtime."""
    STALE_SPEC = "Rewound"
    """The Machine is older than its VM, as after a restore of etcd, so it is not followed.

    [Edit it, or accept it as it is](../how-to/operating.md#after-a-restore-of-etcd)."""
    VM_MISSING = "VMMissing"
    """The Machine had a VM that the runtime does not know. It may still run, so no other is made.

    `poollet migrate NAME` finds it in another pool. Otherwise see
    [troubleshooting](../how-to/operating.md#troubleshooting)."""
    DUPLICATE_VM = "DuplicateVM"
    """The Machine has more than one VM, so none of them is changed.

    Delete one through the runtime's socket: `irictl-machine delete machine ID`."""
    NOT_FOLLOWED = "NotFollowed"
    """The agent no longer follows the Machine. This is told by an event only.

    Restore the label, or remove the annotation, that the message names."""


# In `HardwareApplied`, these say that the Machine's class was not accepted.
KEEPS_ITS_SIZE = (
    MachineReason.NO_ROOM,
    MachineReason.CLASS_NOT_READY,
    MachineReason.RESIZE_REFUSED,
)


class PoolReason(StrEnum):
    """`Ready` is True while the pool can take Machines."""

    HEARTBEAT_RECEIVED = "HeartbeatReceived"
    """The agent runs, and its runtime answers."""
    RUNTIME_UNREACHABLE = "RuntimeUnreachable"
    """libvirt or the runtime is away. Guests run on.

    Run `poollet doctor` on the host."""
    LEASE_LAPSED = "LeaseLapsed"
    """The agent has not renewed its Lease. Guests may well run on.

    Start the agent, or let it reach the API."""
    SWITCHED_OFF = "SwitchedOff"
    """An event: its host was silent, and its PowerSwitch has switched it off.

    Mend the host, switch it on, and `poollet uncordon` it."""
    NOT_FENCED = "NotFenced"
    """An event: its host is silent, and there is no evidence that it is off. Nothing fails over.

    Mend what the message names, or switch the host off yourself and `poollet fence` it."""


class SwitchReason(StrEnum):
    """A PowerSwitch's `Ready` is True while it answers, and says that its host is on."""

    ON = "On"
    """It says that the host is on."""
    OFF = "Off"
    """It says that the host is off."""
    FAILS = "Fails"
    """Its agent is missing, fails, or takes too long.

    Install `fence-agents`, `ipmitool` and `snmp` wherever the controller runs, and check the
    options and the Secret."""
    CONTRADICTED = "Contradicted"
    """It said that the host was off while that ran. It is not used until it says "on".

    Check that it is the switch of that host."""


class DrillReason(StrEnum):
    """A PoolDrill's `Ready` is True if each Machine that asks for failover would get it."""

    COVERED = "Covered"
    """Each would."""
    AT_RISK = "AtRisk"
    """Some would not, and `status.machines` says why.

    Mend the causes, and drill again."""


class MigrationReason(StrEnum):
    """A MachineMigration's `Ready` is True once the Machine has moved, or a dry run has passed."""

    QUEUED = "Queued"
    """It waits for its turn, since a host has `--max-migrations` under way."""
    UNDER_WAY = "UnderWay"
    """The hosts check, copy or clean up."""
    HOST_SILENT = "HostSilent"
    """One host is silent, so both keep their copy. The guest may stand still meanwhile.

    Bring that host's agent back.
    If the host is off, [fence it](../how-to/migration.md#a-lost-host)."""
    MOVED = "Moved"
    """The Machine is on the target, and the source has nothing of it."""
    WOULD_MOVE = "WouldMove"
    """A dry run has passed all checks."""
    NOT_MOVABLE = "NotMovable"
    """The Machine can't move, or no pool fits it. Nothing was changed.

    Mend the cause in the message, and migrate again."""
    TARGET_REFUSED = "TargetRefused"
    """The target can't be reached, or lacks capacity, the CPU, a Network or the like.

    Mend the cause in the message, or choose another pool."""
    CANCELLED = "Cancelled"
    """It or its Machine was deleted in time, or a host fell silent."""
    INTERRUPTED = "Interrupted"
    """It has failed, and the VM stays where it was.

    Mend the cause in the message, and migrate again."""


class RestoreReason(StrEnum):
    """A MachineRestore's `Ready` is True once the Machine has that state."""

    WAITING = "Waiting"
    """Its Machine is yet to come or to get a pool, or is being migrated."""
    UNDER_WAY = "UnderWay"
    """The host checks, fetches, or replaces the disks."""
    HOST_SILENT = "HostSilent"
    """The Machine's host is silent, and only it knows how far the restore came.

    Bring that host's agent back.
    If the host is off, [fence it](../how-to/migration.md#a-lost-host)."""
    RESTORED = "Restored"
    """The disks have that state. A snapshot keeps the one from before for a day."""
    NOT_RESTORED = "NotRestored"
    """It was refused or cancelled, and has changed nothing; or its Machine or its host is gone.

    Mend the cause in the message, and make another."""


class DrainReason(StrEnum):
    """A PoolDrain's `Ready` is True once each Machine has moved or, if it may, was stopped."""

    UNDER_WAY = "UnderWay"
    """Machines are being moved or stopped."""
    DRAINED = "Drained"
    """No guest runs in the pool, orphans aside."""
    NOT_DRAINED = "NotDrained"
    """Machines are left, and `status.machines` says why. The pool stays cordoned.

    Mend the causes, or drain again with `cold` or `stop`."""


class SnapshotReason(StrEnum):
    """A MachineSnapshot's `Ready` is True while it can be restored.

    Its `BackedUp` is True once its target has all of it, and its `Booted` once that has booted.
    """

    TAKEN = "Taken"
    """Its host has it. The message says if the guest's agent could not freeze the guest."""
    WAITING = "Waiting"
    """Its Machine has no VM yet, or is being migrated, or its pool's agent is away."""
    NOT_TAKEN = "NotTaken"
    """It has failed, and holds nothing.

    Mend the cause in the message, and take another."""
    LOST = "Lost"
    """Its Machine's host does not have it, as after a fence. A backup of it stays good.

    Delete it."""
    DELETING = "Deleting"
    """It is being removed from its host."""
    KIND_DELETED = "KindDeleted"
    """The MachineSnapshot CRD is being deleted, which deletes no data.

    Apply the CRD again, and the snapshot is listed again."""
    UPLOADING = "Uploading"
    """It is being copied to its target, or waits for its turn."""
    UPLOAD_FAILED = "UploadFailed"
    """The target can't be used, or the copy was cut.

    Mend the cause in the message. It is tried again by itself."""
    UPLOADED = "Uploaded"
    """The target has all of it."""
    BOOTING = "Booting"
    """A throw-away Machine tries its backup."""
    BOOTED = "Booted"
    """Its backup was restored, and the guest has passed its probe."""
    BOOT_FAILED = "BootFailed"
    """Its backup could not be restored, or the guest did not pass its probe in time.

    `status.bootLog` has the guest's last words. `poollet clone --from` lets you look at it."""


class ScheduleReason(StrEnum):
    """A SnapshotSchedule's `Ready` is True while it keeps up for all its Machines."""

    ON_TIME = "OnTime"
    """Nothing has failed, and nothing is overdue."""
    INVALID = "Invalid"
    """Its `cron`, `timeZone` or `selector` is malformed, so nothing is taken.

    Correct what the message names."""
    FAILED = "Failed"
    """A Machine's last snapshot or backup has failed or was refused by a quota.

    Mend the cause in the message."""
    NO_TARGET = "NoTarget"
    """Its BackupTarget is missing or does not list its namespace, so its next backup would fail.

    Make that target, or add the namespace."""
    OVERDUE = "Overdue"
    """A Machine has nothing finished for a time that is over `overdueAfterSeconds` ago.

    Look at its MachineSnapshots, and at its pool."""


class VolumeReason(StrEnum):
    """A VolumePool's `Ready` is True while Ceph answers, a Volume's while it is as it asks to be.

    Only those that the controller serves have these reasons.
    """

    SERVED = "Served"
    """It is there."""
    BEING_MADE = "BeingMade"
    """Its image is being pulled, copied or encrypted."""
    NO_POOL = "NoPool"
    """Its VolumeClass is missing, or no VolumePool that is Available fits it.

    Create the class, or correct its selector and tolerations."""
    NOT_MADE = "NotMade"
    """Its size, its key or its source can't be used.

    Mend the cause in the message. It is tried again by itself."""
    NOT_CHANGED = "NotChanged"
    """It keeps its size and its place: it can't shrink or move, or its class is `Static`.

    Undo the edit, or give the class the `resizePolicy` `ExpandOnly`."""
    CEPH_AWAY = "CephAway"
    """Ceph does not answer or refuses, or the pool's Secret is wrong.

    Mend the cause in the message. It is tried again by itself."""
    IN_USE = "InUse"
    """It is deleted once no Machine claims it, and no guest has its image open."""
    KIND_DELETED = "KindDeleted"
    """Its CRD is being deleted, which deletes no data.

    Remove its finalizer. Its image then stays in Ceph."""


class NetworkReason(StrEnum):
    """`Ready` is True once OVN has the object. A Machine repeats what its NICs say."""

    APPLIED = "Applied"
    """It is in OVN's database, from which each host takes it."""
    ALLOCATED = "Allocated"
    """The VirtualIP has its address."""
    NOT_SERVED = "NotServed"
    """It has no effect, since its Network is missing or has a plug-in that can't honour it.

    Use a Network of the `ovn` plug-in, on a cluster with OVN, or remove the object."""
    INVALID = "Invalid"
    """An address, a range or a selector can't be used. A policy then allows nothing.

    Correct what the message names."""
    NO_ADDRESS = "NoAddress"
    """It waits for an address, or for a VirtualIP that another NIC has.

    Free one, or have the operator add a public Prefix."""
    NO_GATEWAY = "NoGateway"
    """No host is a gateway, so its public address leads nowhere.

    Give a host `--ovn-uplink-bridge`, and its pool the label `poollet.dev/ovn-gateway=true`."""
    DATABASE_AWAY = "DatabaseAway"
    """The controller can't write to OVN's northbound database. What is there stays in force.

    Start the database. It is tried again by itself."""
    IN_USE = "InUse"
    """The Network is to leave OVN, and guests still have NICs on it.

    Detach those NICs."""


class FleetReason(StrEnum):
    """`Ready` is True when all Machines of the present template are available.

    A MachineDeployment also has `Available`, which is True while enough Machines are, and
    `Progressing`, which is True while its rollout moves or is complete.
    """

    COUNTED = "Counted"
    """The message says how many Machines are available.

    If too few are, look at those Machines, and at the fleet's events."""
    COMPLETE = "Complete"
    """The rollout has ended."""
    ROLLING = "Rolling"
    """Machines are being started, replaced or removed."""
    HOOK_FAILED = "HookFailed"
    """`beforeRemoval` has failed in a guest, which holds that Machine's removal.

    Mend the cause, or [skip the hook](../how-to/fleets.md#leaving-in-good-order)."""
    PAUSED = "Paused"
    """`paused` is set, so nothing rolls.

    Unset it."""
    PROGRESS_DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"
    """The rollout has taken no step for `progressDeadlineSeconds`.

    Look at why the new Machines do not run, or go back to the old template."""
    INVALID = "Invalid"
    """A part of its spec can't be used, or its pool would evict each Machine.

    Correct what the message names."""
    POOL_OFFLINE = "PoolOffline"
    """Some Machines are on a silent host. They are not replaced, since they may still run.

    Bring that host's agent back."""


class DnsReason(StrEnum):
    """A DNSZone's `Ready` is True while it can be listed, a DNSRecord's once it is published."""

    LISTED = "Listed"
    """The provider has listed the zone."""
    PUBLISHED = "Published"
    """The provider has the record."""
    CONFLICT = "Conflict"
    """Another owner, another namespace, or records that poollet did not make hold the name.

    Choose another name, or remove what holds it."""
    NO_ZONE = "NoZone"
    """No DNSZone covers the name.

    Create one, or correct the name."""
    NOT_ALLOWED = "NotAllowed"
    """The DNSZone does not list the record's namespace.

    Add it to the zone's `namespaces`."""
    INVALID = "Invalid"
    """A name, a value or a setting is malformed.

    Correct what the message names."""
    DECLINED = "Declined"
    """The provider refuses the name or a value.

    Correct it. The provider is also asked again, after 30 s at first and 30 minutes at most."""
    BAD_CREDENTIALS = "BadCredentials"
    """The zone's Secret is missing, or the provider does not accept it.

    Correct the Secret."""
    PROVIDER_AWAY = "ProviderAway"
    """The provider does not answer, or fails.

    Check its address. It is tried again by itself."""
    THROTTLED = "Throttled"
    """The provider has had too many requests.

    Nothing: it is tried again when the provider allows it."""
