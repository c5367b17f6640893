#!/usr/bin/env bash
# Makes the guest image of a recipe of `poollet cluster`, from Debian 13 and conda-forge.
#
#   sudo examples/make-image.sh slurm slurm.qcow2
#
# It needs Debian's mmdebstrap, e2fsprogs, dosfstools, mtools, fdisk and qemu-utils.
# For kubernetes it also needs conda-forge's micromamba.
set -euo pipefail

KUBERNETES=1.34
packages=(
    "linux-image-cloud-$(dpkg --print-architecture)" systemd-sysv systemd-boot-efi dbus udev
    systemd-resolved systemd-timesyncd cloud-init cloud-guest-utils netplan.io e2fsprogs fdisk
    openssh-server sudo qemu-guest-agent iproute2 procps ca-certificates curl socat
)
case $#:${1:-} in
2:slurm)
    packages+=(slurmctld slurmd slurm-client munge prometheus-node-exporter)
    services=(slurmctld slurmd munge prometheus-node-exporter)
    ;;
2:kubernetes)
    packages+=(etcd-server etcd-client containerd runc containernetworking-plugins)
    packages+=(iptables conntrack kmod jq busybox-static)
    services=(etcd containerd)
    ;;
*)
    echo "usage: $0 kubernetes|slurm FILE.qcow2" >&2
    exit 2
    ;;
esac

work=$(mktemp --directory)
trap 'rm --recursive --force --one-file-system "$work"' EXIT
root=$work/root

add_kubernetes() {
    micromamba create --yes --quiet --root-prefix "$work/mamba" --prefix "$work/conda" \
        --override-channels --channel conda-forge kubernetes-{server,node,client}="$KUBERNETES"
    install "$work"/conda/bin/{kube-{apiserver,controller-manager,scheduler,proxy},kubelet,kubectl} \
        "$root/usr/local/bin"
}

# Each Pod starts with a container that only sleeps. With this one, no node needs a registry for it.
add_pause_image() (
    mkdir "$work/pause"
    cd "$work/pause"
    tar --create --file layer.tar --directory "$root/usr/bin" busybox
    local layer architecture
    layer=$(sha256sum layer.tar | cut --characters -64)
    architecture=$(dpkg --print-architecture)
    cat >config.json <<END
{"architecture": "$architecture", "os": "linux",
 "config": {"Entrypoint": ["/busybox", "sleep", "infinity"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]}}
END
    echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' \
        >manifest.json
    tar --create --file "$root/usr/local/share/pause.tar" ./*
)

# Each guest makes or is given its own identity, and the recipe starts what it needs.
make_generic() {
    systemctl --quiet --root "$root" disable "${services[@]}"
    systemctl --quiet --root "$root" enable systemd-networkd
    rm --force "$root"/etc/{hostname,munge/munge.key,ssh/ssh_host_*}
    : >"$root/etc/machine-id"
    echo "LABEL=root / ext4 defaults 0 1" >"$root/etc/fstab"
    ln --symbolic --force ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
    echo "datasource_list: [NoCloud]" >"$root/etc/cloud/cloud.cfg.d/seed-only.cfg"
}

# 128 MiB for UEFI, and then the root, which grows with the disk at the first boot.
make_disk() {
    local disk=$work/disk boot=$work/boot loader
    loader=$(basename "$root"/usr/lib/systemd/boot/efi/systemd-boot*.efi)
    mkdir --parents "$boot"/{EFI/BOOT,loader/entries}
    cp "$root/usr/lib/systemd/boot/efi/$loader" "$boot/EFI/BOOT/${loader#systemd-}"
    cp "$root"/boot/vmlinuz-* "$boot/kernel"
    cp "$root"/boot/initrd.img-* "$boot/initramfs"
    printf '%s\n' "linux /kernel" "initrd /initramfs" "options root=LABEL=root ro console=ttyS0" \
        >"$boot/loader/entries/debian.conf"

    truncate --size 3G "$disk"
    printf '%s\n' "label: gpt" "start=1MiB, size=128MiB, type=uefi" "size=2900MiB" |
        sfdisk --quiet "$disk"
    mkfs.vfat -F 16 -s 8 --offset 2048 "$disk" $((128 << 10)) >/dev/null 2>&1
    mcopy -s -i "$disk@@1M" "$boot"/* ::
    mkfs.ext4 -q -F -L root -d "$root" -E offset=$((129 << 20)) "$disk" 2900M
    qemu-img convert -f raw -O qcow2 "$disk" "$1"
}

mmdebstrap --variant=apt --include="${packages[*]}" trixie "$root"
if [[ $1 == kubernetes ]]; then
    add_kubernetes
    add_pause_image
fi
make_generic
make_disk "$2"
echo "$2 is made. On each host, run: poollet image import $1 $2"
