#!/bin/busybox sh
# The tiny guest's first process.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /mnt /var/run /var/log /etc/acpi/PWRF
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
exec </dev/console >/dev/console 2>&1
for module in /modules/*; do insmod "$module"; done

printf '#!/bin/sh\nsync\npoweroff -f\n' >/etc/acpi/PWRF/00000080
cat >/etc/dhcp <<'END'
#!/bin/sh
[ "$1" = bound ] || exit 0
ip addr add "$ip/$mask" dev "$interface"
[ -z "$mtu" ] || ip link set "$interface" mtu "$mtu"
[ -z "$router" ] || ip route add default via "$router" 2>/dev/null
[ -z "$hostname" ] || hostname "$hostname"
echo "$interface has address $ip"
END
chmod +x /etc/acpi/PWRF/00000080 /etc/dhcp
acpid -d 2>/dev/null &

ip link set lo up
# NICs may come at any time. One that is still down is new.
while :; do
    for nic in /sys/class/net/eth*; do
        [ -e "$nic" ] && read -r flags <"$nic/flags" && [ $((flags & 1)) = 0 ] || continue
        ip link set "${nic##*/}" up
        udhcpc -fqn -t 30 -T 1 -O mtu -i "${nic##*/}" -s /etc/dhcp 2>/dev/null &
    done
    sleep 1
done &

ignition=/sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw
[ -e $ignition ] || ignition=/sys/firmware/qemu_fw_cfg/by_name/opt/dev.poollet/user-data/raw
[ -e $ignition ] || ignition=/dev/null
mkdir /www && cat $ignition >/www/index.html && httpd -h /www
echo "Hello from a poollet guest: Linux $(uname -r), Ignition sha256 $(sha256sum <$ignition | cut -c-64)"
while :; do setsid cttyhack sh; done
