"""The reasons in a VM's conditions. Their docstrings, cause and way out, go into the manual."""

from enum import StrEnum


class VmReason(StrEnum):
    """These come from the runtime. They show in the Machine's `Ready`, and in its events.

    Once the guest has started, a device's problem shows as `VolumeNotReady` or
    `NetworkInterfaceNotReady` instead, with the same message.
    """

    WAITING = "Waiting"
    """A step can't be done yet, such as a disk whose image is being pulled.

    Nothing: the message says what it waits for, and it goes on by itself."""
    ORPHANED = "Orphaned"
    """The VM's Machine is missing or bound to another pool. Only `poollet machines` shows this.

    [Adopt or delete the orphan](../how-to/operating.md#orphans)."""
    HALTED = "Halted"
    """`poollet halt` has run in this boot of the host, so no guest starts.

    Boot the host, or run `poollet halt --undo`."""
    UNCONFIRMED = "Unconfirmed"
    """The VM's Ceph volume, or after a boot its Machine, may have gone to another host meanwhile.

    Let the agent reach the API. It then confirms the Machine's claims, and the VM starts."""
    MIGRATING = "Migrating"
    """The VM is being migrated, and takes no changes until that is over.

    Wait, or delete its MachineMigration.
    That says [what it waits for](../how-to/migration.md#faults)."""
    DISK_FULL = "DiskFull"
    """The guest is paused, since one of its disks can't be written.

    Free space in the state directory, or in Ceph. The guest goes on by itself."""
    PAUSED = "Paused"
    """Someone has paused the guest through libvirt.

    Run `virsh resume` with the VM's ID."""
    LOST_TRACK = "LostTrack"
    """libvirtd died during a hot-plug. The guest has the device, but libvirt does not show it.

    It works, and can be detached. To grow or measure it, set the power Off and then On."""
    CANNOT_SHRINK = "CannotShrink"
    """A local disk is larger than its `sizeLimit`. A disk never shrinks.

    Set `sizeLimit` back to the size in the message."""
    DISK_CHANGED = "DiskChanged"
    """Someone has changed the domain's disks, as a snapshot by `virsh` does.

    Run [the command in the message](../how-to/operating.md#changes-made-with-virsh)."""
    PREPARE_FAILED = "PrepareFailed"
    """What a device needs on the host could not be made: an image, a disk, a bridge or a key.

    Mend the cause in the message, such as the image's name. It is tried again by itself."""
    INHERIT_FAILED = "InheritFailed"
    """The local data disks of a group's replaced member are not on the host.

    Put them back. Or start with empty ones, by `poollet delete NAME --discard-disks`."""
    UNDELETE_FAILED = "UndeleteFailed"
    """Its files can't be taken back from the host's trash.

    Mend the cause in the message. It is tried again by itself."""
    SWEEP_FAILED = "SweepFailed"
    """A filter that a dead libvirtd left for a NIC could not be removed.

    Check libvirt with `poollet doctor`. It is tried again by itself."""
    ATTACH_FAILED = "AttachFailed"
    """A device could not be plugged into the running guest.

    Mend the cause in the message, or set the power Off and then On."""
    RESIZE_FAILED = "ResizeFailed"
    """A disk could not be grown.

    Mend the cause in the message, or ask for a smaller size."""
    DETACH_FAILED = "DetachFailed"
    """The guest could not be asked to let go of a device.

    It is asked again. Setting the power Off ends the wait."""
    DROP_FAILED = "DropFailed"
    """A detached device could not be taken out of a domain whose disks were changed by hand.

    End the `DiskChanged` that comes with it."""
    RELEASE_FAILED = "ReleaseFailed"
    """What a detached device had on the host could not be removed.

    Mend the cause in the message. It is tried again by itself."""
    MEDIUM_FAILED = "MediumFailed"
    """The disc in a CD-ROM drive could not be changed or ejected.

    It is tried again by itself. A restart ends it."""
    RESTART_FAILED = "RestartFailed"
    """The guest has stopped for a restart, but that could not be written to the host's database.

    Free space in the state directory. It is tried again by itself."""
    GROWTH_FAILED = "GrowthFailed"
    """libvirt did not answer while CPUs or memory were hot-plugged. It is tried again."""
    GROWTH_NOT_NOTED = "GrowthNotNoted"
    """The guest's new size could not be written to the host's database. It is tried again."""
    HARDWARE_FAILED = "HardwareFailed"
    """New hardware could not be written to the host's database.

    Free space in the state directory. It is tried again by itself."""
    TAKEOVER_FAILED = "TakeoverFailed"
    """After a fence, its old host's Ceph clients can't be blocklisted, or its images be read.

    Install `ceph-common`, and give the Volume's key the profile `rbd`."""
    FIRMWARE_FAILED = "FirmwareFailed"
    """The host has no UEFI firmware that fits the guest.

    Install it: see [Firmware and machine type](machines.md#firmware-and-machine-type)."""
    DEFINE_FAILED = "DefineFailed"
    """libvirt did not accept the domain, or its first-boot files could not be written.

    Mend the cause in the message. `poollet doctor` tries a domain like it."""
    START_FAILED = "StartFailed"
    """QEMU did not start.

    Mend the cause in the message. `poollet doctor` tries a domain like it."""
    RESUME_FAILED = "ResumeFailed"
    """A guest that was paused or asleep could not be made to go on.

    It is tried again. Setting the power Off and then On ends it."""
    SHUTDOWN_FAILED = "ShutdownFailed"
    """The guest's power button could not be pressed.

    Nothing: its power is cut after `--gc-vm-graceful-shutdown-timeout`."""
    POWER_OFF_FAILED = "PowerOffFailed"
    """QEMU did not end when its power was cut. It probably waits for storage that hangs.

    Bring that storage back. It is tried again by itself."""
    DISCARD_FAILED = "DiscardFailed"
    """The paused QEMU that a migration left behind did not end.

    Bring back the storage that it probably waits for. It is tried again by itself."""
    DECISION_FAILED = "DecisionFailed"
    """That an interrupted migration's guest runs here could not be written to the host's database.

    Free space in the state directory. It is tried again by itself."""
    MIGRATION_NOT_ENDED = "MoveNotEnded"
    """A migration is over, but libvirt did not end its job, or did not let the guest go on.

    Check libvirt with `poollet doctor`. It is tried again by itself."""
    THAW_FAILED = "ThawFailed"
    """The guest was frozen or paused for a snapshot, and could not be made to go on.

    It is tried again by itself. If its guest agent hangs, restart the Machine."""
    LAYER_FAILED = "LayerFailed"
    """libvirt did not move a disk to its new layer, or died while it did. No data is at risk.

    It is tried again by itself. Until it works or the guest restarts, no snapshot can be taken."""
    SNAPSHOT_FAILED = "SnapshotFailed"
    """How a snapshot went could not be written to the host's database.

    Free space in the state directory. It is tried again by itself."""
    SNAPSHOT_NOT_REMOVED = "SnapshotNotRemoved"
    """A snapshot that was deleted, or that failed, could not be removed.

    Mend the cause in the message, such as the way to Ceph. It is tried again by itself."""
    MERGE_FAILED = "MergeFailed"
    """The space of a deleted snapshot could not be given back.

    Free space in the state directory, which the merge needs first. It is tried again by itself."""
    MERGE_NOT_NOTED = "MergeNotNoted"
    """That two layers of a disk were merged could not be written down.

    Free space in the state directory. It is tried again by itself."""
    FETCH_FAILED = "FetchFailed"
    """The snapshot or backup that a new Machine is to start from can't be had.

    Delete the Machine, mend the cause in the message, and make it again."""
    STOP_FOR_RESTORE_FAILED = "StopForRestoreFailed"
    """QEMU did not end for a restore. It probably waits for storage that hangs.

    Bring that storage back. It is tried again by itself."""
    RESTORE_FAILED = "RestoreFailed"
    """A restore has begun, and can't be finished. The guest stays off until it is.

    Mend the cause in the message. It is tried again by itself."""
    UNDEFINE_FAILED = "UndefineFailed"
    """libvirt did not remove the domain of a deleted Machine.

    Mend the cause in the message. It is tried again by itself."""
    CLEANUP_FAILED = "CleanupFailed"
    """The files of a deleted Machine could not be removed.

    Mend the cause in the message. It is tried again by itself."""
