#!/bin/sh
# The first process of a private libvirt's namespaces. $1 is the folder for all that it writes.
set -eu
umask 022
cd "$1"
mkdir -p run/lock run/libvirt etc lib log cache

# QEMU runs unprivileged, as on a stock host, even where the package has not made its user.
cp /etc/passwd /etc/group .
if ! grep -q '^libvirt-qemu:' passwd; then
    echo 'libvirt-qemu:x:64055:64055::/nonexistent:/usr/sbin/nologin' >>passwd
    echo 'libvirt-qemu:x:64055:' >>group
fi
cat >etc/qemu.conf <<END
user = "libvirt-qemu"
group = "libvirt-qemu"
security_driver = "none"
cgroup_controllers = []
namespaces = []
END
echo 'auth_unix_rw = "none"' >etc/libvirtd.conf
# libvirt migrates nothing between two daemons that find the same UUID in the hardware.
echo "host_uuid = \"$(cat /proc/sys/kernel/random/uuid)\"" >>etc/libvirtd.conf

# If libvirt's probe and that user disagree about KVM, QEMU is probed again at every call.
if [ -e /dev/kvm ]; then
    mkdir -p dev && mount -t tmpfs -o mode=700 tmpfs dev
    if grep -qwE 'vmx|svm' /proc/cpuinfo || [ "$(uname -m)" != x86_64 ]; then
        mknod -m 666 dev/kvm c 10 232
    else
        install -m 600 /dev/null dev/kvm
    fi
    mount --bind dev/kvm /dev/kvm
fi

# swtpm keeps the authority for its TPMs' certificates there, as its own user.
if [ -d /var/lib/swtpm-localca ]; then
    mkdir -p lib/swtpm-localca
    chown --reference=/var/lib/swtpm-localca lib/swtpm-localca
fi

mount --bind passwd /etc/passwd
mount --bind group /etc/group
mount --bind etc /etc/libvirt
mount --bind lib /var/lib
mount --bind log /var/log
mount --bind cache /var/cache
mount --bind run /run
mount -t sysfs sysfs /sys
ip link set lo up
cd /

virtlogd &
until [ -S /run/libvirt/virtlogd-sock ]; do sleep 0.02; done
# This shell stays, as libvirt hangs unless the first process reaps orphans.
while libvirtd || [ $? -gt 128 ]; do rm -f /run/libvirtd.pid; done
