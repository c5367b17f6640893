"""One day of a host, in order: each test goes on from where the last one ended."""

import contextlib
import json
import re
from xml.etree import ElementTree

import pytest
import yaml

from poollet.api.compute import LEASE_NAMESPACE
from poollet.demo.tiny_guest import GREETING
from tests.host.vm import CARD, OUTSIDE, address_of, booted
from tests.lab.base import eventually, sh
from tests.lab.controller import Controller
from tests.lab.host import POOLLET, empty_disk
from tests.lab.images import Registry, uefi_disk
from tests.lab.installer import bios_installer
from tests.lab.keepers import backup_target
from tests.lab.ovn import capture, central, network, policy
from tests.lab.services import CLOSED, OPENED, SERVE, served_at, services
from tests.lab.sites import lan
from tests.lab.standalone import User
from tests.lab.terminal import terminal
from tests.lab.web import Web

pytestmark = pytest.mark.timeout(3600)
TIMEOUT = 600  # guests here are emulated twice over


class RealHost:
    def __init__(self, shell, cluster, registry):
        self.shell, self.cluster, self.api, self.registry = shell, cluster, cluster.api, registry
        self._config = {}

    def configure(self, **settings):
        self._config |= settings
        self.shell("cat >/etc/poollet/config.yaml", yaml.safe_dump(self._config))

    def doctor(self):
        """All that is not in order, but for the wide rights of a cluster with no controller."""
        findings = json.loads(self.shell.attempt("poollet doctor -o json").stdout)
        faults = (each for each in findings if each["verdict"] != "ok")
        return {each["check"]: each for each in faults if each["check"] != "credentials"}

    def machine(self, name, image, size="tiny", **spec):
        spec |= {"machineClassRef": {"name": size}, "machinePoolRef": {"name": "host-1"}}
        root = {"name": "root", "localDisk": {"image": image}}
        self.api.put("Machine", name, spec=spec | {"volumes": [root]})
        self.await_greeting(name)

    def await_greeting(self, name, count=1):
        def greeted():
            status = self.api.status(name)
            assert status["state"] == "Running", status
            log = self.shell(f"cat /var/lib/poollet/machines/{self.id(name)}/serial.log")
            return log.count(GREETING) >= count

        eventually(greeted, TIMEOUT, every=3)

    def delete(self, name):
        self.api.delete("Machine", name)
        eventually(lambda: self.api.get("Machine", name) is None, TIMEOUT, every=1)

    def id(self, name):
        return self.api.status(name)["machineID"].partition("://")[2]

    def xml(self, name):
        return ElementTree.fromstring(self.shell(f"virsh dumpxml {self.id(name)}"))

    def qemu(self, name):
        return self.shell(f"cat /run/libvirt/qemu/{self.id(name)}.pid")

    @contextlib.contextmanager
    def console(self, name):
        """From outside, through the firewall. Gives a function that runs a command in the guest."""
        command = POOLLET, "console", name, f"--kubeconfig={self.cluster.kubeconfig}"
        with terminal(*command) as opened:
            opened.ask_the_guest()
            yield opened.run
            opened.leave()

    def denials(self):
        journal = self.shell("journalctl --no-hostname --output cat").splitlines()
        return [line for line in journal if 'apparmor="DENIED"' in line]

    def drivers_of_the_card(self):
        links = (f"/sys/bus/pci/devices/{function}/driver" for function in CARD)
        return [
            each.rpartition("/")[2] for each in self.shell(f"readlink {' '.join(links)}").split()
        ]


@contextlib.contextmanager
def real_host(number, debian_root, lab_folder, cluster, registry, cpus=1):
    pool = f"host-{number}"
    (folder := lab_folder / pool).mkdir()
    with booted(debian_root, folder, number, cpus) as shell:
        shell.attempt("systemctl is-system-running --wait")
        kubeconfig = cluster.kubeconfig_by_way_of(OUTSIDE, pool)
        shell("cat >/etc/poollet/kubeconfig", kubeconfig.read_text())
        shell("cat >/etc/poollet/ca.crt", cluster.authority.certificate_pem.decode())
        host = RealHost(shell, cluster, registry)
        host.configure(
            pool_name=pool,
            kubeconfig="/etc/poollet/kubeconfig",
            insecure_registry=registry.address,
            network_interface_plugin_name="bridge",
            cpu_overcommit=2,
        )
        yield host


@pytest.fixture(scope="module")
def host(debian_root, lab_folder, cluster):
    with lan(), Registry(lab_folder / "registry", ip=OUTSIDE).started() as registry:
        registry.guest = registry.push_guest("guest")
        with real_host(1, debian_root, lab_folder, cluster, registry) as host:
            yield host


@pytest.fixture
def other(host, debian_root, folder):
    with real_host(2, debian_root, folder, host.cluster, host.registry) as other:
        other.shell(other.doctor()["firewall"]["remedy"])
        other.shell("systemctl start poollet")
        yield other
    host.api.delete("MachinePool", "host-2")
    host.api.inside(LEASE_NAMESPACE).delete("Lease", "host-2")


@pytest.fixture(autouse=True)
def _show_the_log(host):
    yield
    print(host.shell.attempt("journalctl -n60 -u poollet -u poollet-guests -u libvirtd").stdout)


def test_doctor_finds_the_firewall_and_its_remedy_works(host):
    host.shell("firewall-cmd --zone=trusted --add-interface=docker0")  # which hides nothing
    findings = host.doctor()
    assert list(findings) == ["firewall"]
    blocked = "20250/tcp, 20253/tcp, 20252/udp, 20254/udp"
    assert findings["firewall"]["detail"] == f"firewalld blocks {blocked}"
    host.shell(findings["firewall"]["remedy"])
    assert host.doctor() == {}


def test_the_units_start_and_the_pool_is_ready(host):
    host.shell("systemctl enable --now poollet")
    assert host.shell("systemctl is-active poollet poollet-guests").split() == ["active"] * 2

    def status():
        return host.api.get("MachinePool", "host-1")["status"]

    eventually(lambda: status()["state"] == "Ready", TIMEOUT)
    assert status()["addresses"][0] == {"type": "InternalIP", "address": address_of(1)}


def test_a_machine_runs_under_kvm_with_the_hosts_cpu_and_confined_by_apparmor(host):
    host.api.secret("boot", {"ignition.yaml": b"#cloud-config\n"})
    host.machine("web", host.registry.guest, ignitionRef={"name": "boot"})
    xml = host.xml("web")
    assert (xml.get("type"), xml.find("cpu").get("mode")) == ("kvm", "host-passthrough")
    profile = host.shell(f"cat /proc/{host.qemu('web')}/attr/current")
    assert profile == f"libvirt-{host.id('web')} (enforce)"
    assert "kvm-vcpu" in host.shell(f"ls -l /proc/{host.qemu('web')}/fd")
    model = "grep -m1 'model name' /proc/cpuinfo"
    with host.console("web") as guest:
        assert guest(model).split() == host.shell(model).split()


@pytest.fixture
def slow_timer(host):
    """The QEMU that emulates this host crashes if UEFI's next tick comes while it handles one."""
    shortest = "/sys/module/kvm/parameters/min_timer_period_us"
    before = host.shell(f"cat {shortest}; echo 1000000 >{shortest}")
    yield
    host.shell(f"echo {before} >{shortest}")


def test_a_uefi_guest_boots_under_kvm_and_apparmor_and_keeps_variables(host, folder, slow_timer):
    host.machine("uefi", host.registry.push("uefi", {"rootfs": uefi_disk(folder)}))
    xml = host.xml("uefi")
    assert (xml.get("type"), xml.find("os/loader").get("type")) == ("kvm", "pflash")
    assert "(enforce)" in host.shell(f"cat /proc/{host.qemu('uefi')}/attr/current")
    with host.console("uefi") as guest:
        assert guest("cat /sys/firmware/efi/fw_platform_size") == "64"
    variables = xml.find("os/nvram")
    assert host.shell.attempt(f"cmp {variables.text} {variables.get('template')}").returncode == 1
    host.delete("uefi")
    assert host.denials() == []


def test_a_disk_and_a_bridge_nic_are_hot_plugged(host):
    api, qemu = host.api, host.qemu("web")
    volumes = [*api.get("Machine", "web")["spec"]["volumes"], empty_disk("data")]
    nics = [api.nic("eth0", "10.1.0.5")]
    api.patch("Machine", "web", spec={"volumes": volumes, "networkInterfaces": nics})
    attached = dict.fromkeys(("root", "data", "eth0"), "Attached")
    eventually(lambda: api.devices("web") == attached, TIMEOUT, every=1)
    with host.console("web") as guest:
        eventually(lambda: "10.1.0.5" in guest("ip addr"), TIMEOUT, every=1)
        assert "1 packets received" in guest("ping -c1 10.1.0.1")
        guest(f"echo precious | dd of={data_disk(guest)} conv=fsync")
    assert host.qemu("web") == qemu


def data_disk(guest):
    return "/dev/" + guest("grep -l ^odb /sys/block/*/serial").split("/")[3]


def test_a_restart_of_poollet_keeps_the_qemu_process(host):
    main_pid = "systemctl show --value --property MainPID poollet"
    qemu, agent = host.qemu("web"), host.shell(main_pid)
    host.shell("systemctl restart poollet")
    assert host.shell(main_pid) not in (agent, "0")
    assert host.qemu("web") == qemu
    with host.console("web") as guest:
        assert guest(f"head -n1 {data_disk(guest)}") == "precious"


def test_an_upgrade_and_a_removal_of_the_package_touch_no_guest(host):
    qemu = host.qemu("web")
    host.shell("dpkg --install /root/poollet_*.deb && systemctl is-active poollet-guests")
    eventually(lambda: host.shell("systemctl is-active poollet"), TIMEOUT, every=3)
    host.shell("apt-get purge poollet && ! systemctl is-active poollet && ! ls /usr/lib/poollet")
    assert not re.search("Remv (libvirt-daemon|qemu)", host.shell("apt-get --simulate autoremove"))
    assert host.shell(f"virsh domstate {host.id('web')}") == "running"
    host.shell("dpkg --install /root/poollet_*.deb && systemctl enable --now poollet")
    assert host.qemu("web") == qemu
    completing = "source /usr/share/bash-completion/completions/poollet; complete -p poollet"
    assert "_poollet_completion" in host.shell(f"bash -c '{completing}'")


def test_a_reboot_shuts_the_guest_down_cleanly_and_brings_it_back(host):
    boot = host.shell.await_boot()
    with host.console("web") as guest:
        # Held open and never synced, so that only a clean shutdown gets it to the disk.
        guest(f"exec 7<>{data_disk(guest)}; echo unsynced >&7")
    host.shell.attempt("systemctl reboot")
    host.shell.await_boot(other_than=boot)
    said = host.shell("journalctl --boot -1 --unit poollet-guests")
    assert "1 guests shut down, and 0 lost their power" in said
    host.await_greeting("web", 2)
    host.shell("systemctl start poollet")  # returns once it serves consoles
    with host.console("web") as guest:
        assert guest(f"head -n1 {data_disk(guest)}") == "unsynced"
        eventually(lambda: "10.1.0.5" in guest("ip addr"), TIMEOUT, every=1)
    host.delete("web")


def test_a_profile_and_a_converted_image_work_under_the_unit_and_apparmor(host, folder):
    api, user = host.api, User(folder, host.cluster.kubeconfig.read_text())
    (folder / "raw").write_bytes(b"converted\n".ljust(1 << 20, b"\0"))
    sh("qemu-img", "convert", "-Ovmdk", folder / "raw", folder / "disk.vmdk")
    sh("xz", folder / "disk.vmdk")
    with Web(folder / "web", OUTSIDE).started() as web:
        drive = {"name": "cd", "image": web.serve(bios_installer(folder))}
        profile = {"tpm": True, "screen": True, "readinessProbe": {"http": {}}}
        api.put("MachineProfile", "pc", spec=profile | {"cdroms": [drive]})
        disks = {"root": host.registry.guest, "data": web.serve(folder / "disk.vmdk.xz")}
        spec = {
            "machineClassRef": {"name": "tiny"},
            "machinePoolRef": {"name": "host-1"},
            "volumes": [{"name": name, "localDisk": {"image": disks[name]}} for name in disks],
            "networkInterfaces": [api.nic("pc", "10.1.0.6")],
        }
        api.put("Machine", "pc", {"annotations": {"poollet.dev/profile": "pc"}}, spec=spec)
        host.await_greeting("pc")
    eventually(lambda: api.condition("pc", "GuestReady")["status"] == "True", TIMEOUT, every=1)
    with host.console("pc") as guest:
        assert guest(f"head -n1 {data_disk(guest)}") == "converted"
        assert guest("cat /sys/class/tpm/tpm0/tpm_version_major") == "2"
    user("screen", "pc", "--png", folder / "screen.png")
    assert (folder / "screen.png").read_bytes().startswith(b"\x89PNG")

    def has_disc():
        return host.xml("pc").find("devices/disk[@device='cdrom']/source[@file]") is not None

    for is_ejected in (True, False):
        api.put(
            "MachineProfile", "pc", spec=profile | {"cdroms": [drive | {"ejected": is_ejected}]}
        )
        eventually(lambda wanted=not is_ejected: has_disc() == wanted, TIMEOUT, every=1)
    host.delete("pc")


def test_a_guest_moves_live_to_another_kvm_host_and_cold_back(host, other, folder):
    api, user = host.api, User(folder, host.cluster.kubeconfig.read_text())
    with Controller(host.cluster).started():
        api.put("MachineProfile", "tpm", spec={"tpm": True})
        spec = {
            "machineClassRef": {"name": "tiny"},
            "machinePoolRef": {"name": "host-1"},
            "volumes": [
                {"name": "root", "localDisk": {"image": host.registry.guest}},
                empty_disk("data"),
            ],
            "networkInterfaces": [api.nic("mover", "10.1.0.7")],
        }
        api.put("Machine", "mover", {"annotations": {"poollet.dev/profile": "tpm"}}, spec=spec)
        host.await_greeting("mover")
        with host.console("mover") as guest:
            guest(f"echo in-memory >/note; echo on-disk | dd of={data_disk(guest)} conv=fsync")
        try:
            user("migrate", "mover")
            assert other.xml("mover").get("type") == "kvm"
            assert "(enforce)" in other.shell(f"cat /proc/{other.qemu('mover')}/attr/current")
            assert host.shell("virsh list --all --name; ls /var/lib/poollet/machines") == ""
            with other.console("mover") as guest:
                assert guest(f"cat /note; head -n1 {data_disk(guest)}").split() == [
                    "in-memory",
                    "on-disk",
                ]
                assert "1 packets received" in guest("ping -c1 10.1.0.1")

            user("migrate", "mover", "--cold")
            host.await_greeting("mover", 2)
            assert other.denials() == []
        finally:
            print(
                other.shell.attempt("journalctl -n60 -u poollet -u libvirtd").stdout,
                other.denials(),
            )
        host.delete("mover")


def test_snapshots_a_clone_and_a_backup_work_under_the_unit_and_apparmor(host, folder):
    api, user = host.api, User(folder, host.cluster.kubeconfig.read_text())
    host.shell("mkdir /var/lib/poollet/shelf")
    backup_target(api, "shelf", "/var/lib/poollet/shelf")
    host.machine("kept", host.registry.guest)

    def write(text):
        with host.console("kept") as guest:
            guest(f"echo {text} | dd of=/dev/vda conv=fsync,sync")

    def read(name):
        with host.console(name) as guest:
            return guest("echo 3 >/proc/sys/vm/drop_caches; head -n1 /dev/vda")

    def layers():
        return len(host.xml("kept").findall("devices/disk//source"))

    with Controller(host.cluster).started():
        for name, more in (("first", []), ("second", ["--to=shelf"]), ("third", [])):
            write(name)
            user("snapshot", "create", "kept", name, *more)
        write("latest")
        for name in ("second", "third"):
            user("snapshot", "delete", "kept", name, "--yes")
        eventually(lambda: layers() == 3, TIMEOUT, every=2)
        assert read("kept") == "latest"

        user("clone", "kept", "twin", "--snapshot=first")
        host.await_greeting("twin")
        assert read("twin") == "first"
        host.delete("twin")
        write("still its own")

        user("snapshot", "restore", "kept", "--from=shelf", "--yes")
        host.await_greeting("kept", 2)
        assert read("kept") == "second"
        user("snapshot", "create", "kept", "last")
        for name in ("first", "last"):
            user("snapshot", "delete", "kept", name, "--yes")
        eventually(lambda: layers() == 1, TIMEOUT, every=2)
        assert read("kept") == "second"
        host.delete("kept")


def test_a_guest_with_a_vlan_tag_is_in_that_vlan_alone(host):
    api = host.api
    host.shell(
        """set -e
        ip link add br0 up type bridge
        ip netns add office
        ip link add uplink up master br0 type veth peer name eth0 netns office
        ip -n office link set eth0 up
        ip -n office address add 192.168.50.1/24 dev eth0
        ip -n office link add tagged up link eth0 type vlan id 10
        ip -n office address add 192.168.60.1/24 dev tagged"""
    )
    host.configure(open_lan=["br0/10:default"])
    host.shell("systemctl restart poollet")
    notes = {"plugin": "lan", "bridge": "br0", "vlan": "10"}
    api.put("Network", "tagged", {"annotations": {f"poollet.dev/{k}": notes[k] for k in notes}})
    spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "host-1"}}
    spec["volumes"] = [{"name": "root", "localDisk": {"image": host.registry.guest}}]
    api.put(
        "Machine",
        "tagged",
        spec=spec | {"networkInterfaces": [api.nic("tagged", network="tagged")]},
    )
    eventually(lambda: "is not VLAN-aware" in str(api.status("tagged")), TIMEOUT, every=1)
    host.shell("ip link set br0 type bridge vlan_filtering 1 && bridge vlan add dev uplink vid 10")
    host.await_greeting("tagged")
    with host.console("tagged") as guest:
        guest("ip link set eth0 up; for n in 50 60; do ip addr add 192.168.$n.5/24 dev eth0; done")
        eventually(lambda: "1 packets received" in guest("ping -c1 192.168.60.1"), TIMEOUT)
        assert "0 packets received" in guest("ping -c1 192.168.50.1")
    host.delete("tagged")


def test_a_pci_card_is_passed_through_whole_and_given_back(host):
    """QEMU emulates no NVIDIA GPU, so sysfs is made to call the card one."""
    assert host.drivers_of_the_card() == list(CARD.values())
    for name, value in (("vendor", "0x10de"), ("class", "0x030200")):
        on_card = f"/sys/bus/pci/devices/{next(iter(CARD))}/{name}"
        host.shell(f"echo {value} >/run/{name} && mount --bind /run/{name} {on_card}")
    host.shell("systemctl restart poollet")
    with_gpu = {"cpu": 1, "memory": "160Mi", "nvidia.com/gpu": 1}
    host.api.put("MachineClass", "gpu", capabilities=with_gpu)
    host.machine("gpu", host.registry.guest, "gpu")
    assert host.drivers_of_the_card() == ["vfio-pci", "vfio-pci"]
    with host.console("gpu") as guest:
        seen = guest("cat /sys/bus/pci/devices/0000:01:00.*/device")
    assert seen.split() == ["0x10d3", "0x293e"]
    host.delete("gpu")
    eventually(lambda: host.drivers_of_the_card() == list(CARD.values()), TIMEOUT, every=1)


def test_the_tuned_path_takes_effect(host):
    """Node 1 has no CPU, so the guest must get node 0. The card has a name of the operator's."""
    host.configure(pci_devices=[f"example.com/card={next(iter(CARD))}"])
    host.shell("systemctl restart poollet")
    settings = {"one-numa-node": 1, "disk-iops": 20, "nic-rate": "8M"}
    asked = {"cpu": 1, "memory": "160Mi"} | {f"poollet.dev/{k}": v for k, v in settings.items()}
    host.api.put("MachineClass", "tuned", capabilities=asked | {"example.com/card": 1})
    nics = [host.api.nic("tuned", "10.1.0.8")]
    host.machine("tuned", host.registry.guest, "tuned", networkInterfaces=nics)
    qemu, xml = host.qemu("tuned"), host.xml("tuned")
    assert host.drivers_of_the_card() == ["vfio-pci", "vfio-pci"]
    assert "Mems_allowed_list:\t0" in host.shell(f"cat /proc/{qemu}/status")
    largest = host.shell(f"sort -t= -k2 -n /proc/{qemu}/numa_maps | grep -E 'anon=[0-9]{{5}}'")
    assert "N1=" not in largest
    threads = host.shell(f"cat /proc/{qemu}/task/*/comm")
    assert "IO iothread1" in threads
    assert "vhost-" in threads
    tap = xml.find("devices/interface/target").get("dev")
    assert "rate 7808Kbit" in host.shell(f"tc class show dev {tap}")
    assert "total_iops_sec : 20" in host.shell(f"virsh blkdeviotune {host.id('tuned')} vda")

    def used():
        return int(
            host.shell(f"du -sk /var/lib/poollet/machines/{host.id('tuned')}/volumes").split()[0]
        )

    with host.console("tuned") as guest:
        guest("dd if=/dev/urandom of=/dev/vda bs=1M count=1 conv=fsync")
        before = used()
        guest("blkdiscard /dev/vda; sync")
    assert used() < before - 900
    host.delete("tuned")
    host.configure(pci_devices=[])


def test_a_guest_boots_on_hugepages(host):
    def free_pages():
        return int(host.shell("cat /sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"))

    host.shell("echo 3 >/proc/sys/vm/drop_caches; echo 100 >/proc/sys/vm/nr_hugepages")
    host.configure(enable_hugepages=True)
    host.shell("systemctl restart poollet")
    # Ignition reaches QEMU as a file, which AppArmor has to allow.
    host.api.secret("ignition", {"ignition.yaml": b'{"ignition": {"version": "3.4.0"}}'})
    host.machine("huge", host.registry.guest, ignitionRef={"name": "ignition"})
    assert free_pages() == 100 - 160 // 2
    host.delete("huge")
    assert free_pages() == 100


def test_guests_reach_each_other_by_the_kernels_wireguard_and_reach_no_host(host, other, folder):
    api, hosts = host.api, (host, other)
    api.put("Network", "guarded", {"annotations": {"poollet.dev/nat": "true"}})
    api.put("Network", "lone", {"annotations": {"poollet.dev/plugin": "isolated"}})
    host.configure(allowed_network_plugins=["isolated"], open_host_ports=[str(OPENED)])
    host.shell("systemctl restart poollet")
    for number, each in enumerate(hosts, 1):
        name = f"guarded-{number}"
        api.secret(name, {"ignition.yaml": f"page of {name}".encode()})
        nics = [api.nic(name, f"10.7.0.1{number}", network="guarded")]
        nics += [api.nic("lone", "10.8.0.5", network="lone")] if each is host else []
        spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": f"host-{number}"}}
        spec["volumes"] = [{"name": "root", "localDisk": {"image": host.registry.guest}}]
        spec |= {"networkInterfaces": nics, "ignitionRef": {"name": name}}
        api.put("Machine", name, spec=spec)
        # firewalld lets all of it through, so only our rules stand in the way.
        each.shell("cat >/root/serve.py", SERVE)
        each.shell(f"systemd-run --unit serve python3 /root/serve.py {CLOSED} {OPENED}")
        for zone in ("public", "libvirt"):
            each.shell(f"firewall-cmd --zone={zone} --add-port={CLOSED}-{OPENED}/tcp")
    for number, each in enumerate(hosts, 1):
        each.await_greeting(f"guarded-{number}")
        assert "wireguard" in each.shell("ip -d link show poollet-wg")

    with host.console("guarded-1") as guest, services():
        with capture(folder, "lan2", "udp") as captured:
            page = "timeout 20 wget -qO- http://10.7.0.12/ 2>/dev/null; echo"
            eventually(lambda: guest(page) == "page of guarded-2", TIMEOUT)
            assert "1 packets received" in guest("ping -c1 -s 1342 10.7.0.12")
            eventually(lambda: len(captured()) > 2600)
            assert b"page of" not in captured()
        of_hosts = ["10.7.0.1", "10.0.2.2", address_of(1), address_of(2)]
        for gateway in ("10.7.0.1", "10.0.2.2"):
            eventually(lambda g=gateway: guest(f"ip route replace default via {g}") == "", TIMEOUT)
            eventually(lambda: served_at(guest, *of_hosts, port=OPENED) == of_hosts, TIMEOUT)
            assert served_at(guest, *of_hosts, OUTSIDE) == [OUTSIDE]
        host.shell("firewall-cmd --reload")
        assert "poollet-guests" in host.shell("nft list tables")
    assert (host.doctor(), other.denials()) == ({}, [])
    for number in (1, 2):
        host.delete(f"guarded-{number}")
    host.shell("systemctl stop serve")


def test_ovn_works_on_the_kernels_datapath_and_through_wireguard(host, other, folder):
    api = host.api
    with central(folder, host.cluster.authority, OUTSIDE) as ovn:
        flags = {"ovn_northbound": ovn.northbound, "ovn_southbound": f"ssl:{OUTSIDE}:6642"}
        with Controller(host.cluster, **flags).started():
            network(api, "cloud", "10.0.0.0/24")
            api.put("MachineProfile", "probed", spec={"readinessProbe": {"http": {}}})
            for number, each in enumerate((host, other), 1):
                name = f"cloud-{number}"
                each.shell(each.doctor()["firewall"]["remedy"])
                api.secret(name, {"ignition.yaml": f"page of {name}".encode()})
                nic = {"networkRef": {"name": "cloud"}, "ips": [{"value": f"10.0.0.1{number}"}]}
                api.put("NetworkInterface", name, {"labels": {"app": name}}, spec=nic)
                spec = {
                    "machineClassRef": {"name": "tiny"},
                    "machinePoolRef": {"name": f"host-{number}"},
                    "volumes": [{"name": "root", "localDisk": {"image": host.registry.guest}}],
                    "networkInterfaces": [{"name": "eth0", "networkInterfaceRef": {"name": name}}],
                    "ignitionRef": {"name": name},
                }
                probed = {"annotations": {"poollet.dev/profile": "probed"}}
                api.put("Machine", name, probed, spec=spec)
            try:
                for name, each in (("cloud-1", host), ("cloud-2", other)):
                    eventually(
                        lambda n=name: api.condition(n, "GuestReady")["status"] == "True",
                        TIMEOUT,
                        every=2,
                    )
                    assert "system@ovs-system" in each.shell("ovs-dpctl show")
                    assert each.doctor() == {}
                check_the_cloud(host, folder)
                assert other.denials() == []
            finally:
                for each in (host, other):
                    show = "ovs-vsctl show; wg; tail -n30 /var/log/ovn/ovn-controller.log"
                    print(each.shell.attempt(f"{show}; journalctl -n30 -u poollet").stdout)
            for name in ("cloud-1", "cloud-2"):
                host.delete(name)


def check_the_cloud(host, folder):
    with host.console("cloud-1") as guest:

        def page():
            return guest("timeout 20 wget -qO- http://10.0.0.12/ 2>/dev/null; echo")

        with capture(folder, "lan2", "udp") as captured:
            eventually(lambda: page() == "page of cloud-2", TIMEOUT)
            assert "1 packets received" in guest("ping -c1 -s 1314 10.0.0.12")
            eventually(lambda: len(captured()) > 2600)
            assert b"page of" not in captured()
        policy(host.api, "closed", {"app": "cloud-2"}, "cloud", policyTypes=["Ingress"])
        eventually(lambda: page() == "", TIMEOUT)
        host.api.delete("NetworkPolicy", "closed")
        eventually(lambda: page() == "page of cloud-2", TIMEOUT)


def test_nothing_was_denied_and_nothing_failed(host):
    assert host.denials() == []
    assert "Traceback" not in host.shell("journalctl --unit poollet --unit poollet-guests")
    assert list(host.doctor()) == ["OVN's chassis"]  # its databases ended with the last test
