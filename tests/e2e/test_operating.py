"""An operator's daily tools."""

import json
import re
import shutil
import signal
import socket
import subprocess

import libvirt
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from poollet.demo.tiny_guest import GREETING
from poollet.manifests.parts import manifests_of
from tests.lab.base import ROOT, eventually, sh
from tests.lab.host import POOLLET, as_flags, empty_disk, poollet


def probe(host, path):
    try:
        reply = requests.get(f"http://127.0.0.1:{host.health_port}/{path}", timeout=5)
    except requests.ConnectionError:
        return 0, ""
    return reply.status_code, reply.text


def test_systemd_hears_ready_only_after_init_and_the_probes_name_what_fails(
    make_host, own_cluster, folder
):
    host, heard = make_host(own_cluster, api=own_cluster.api, heartbeat_interval="1s"), []
    host.environment |= {"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "2000000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(60)

        def hear(text):
            while text not in (heard.append(systemd.recv(4096).decode()) or heard[-1]):
                pass

        with own_cluster.frozen():
            host.launch()
            hear("WATCHDOG=1\nSTATUS=waiting to register")
            eventually(lambda: probe(host, "healthz")[0] == 200)
            assert "[-]registered failed" in probe(host, "readyz")[1]
            assert not any("READY" in each for each in heard)
        hear("READY=1")
        hear(f"STATUS=pool {host.pool} has 0 Machines")
    eventually(lambda: probe(host, "readyz")[0] == 200)

    host.idler("web", nics=[host.api.nic("eth0", "10.0.0.5")])
    guest = host.guest("web")
    with own_cluster.frozen():
        eventually(lambda: "[-]api failed" in probe(host, "readyz")[1])
        row = host.cli("machines").stdout.splitlines()[1].split()
        assert row == ["default", "web", "tiny", "On", "Running", "10.0.0.5", guest.id, "-"]
        host.stop()
    assert guest.domain.isActive()


def test_metrics_cover_the_agent_and_each_vm_even_beside_a_stuck_one(make_host, api):
    host = make_host(network_interface_plugin_name="bridge", metrics_secure="false")
    host.start(metrics_bind_address=f"127.0.0.1:{host.metrics_port}")
    host.idler("stuck")
    host.boot("web", nics=[api.nic("eth0", "10.0.0.5")])
    host.guest("stuck").qemu.suspend()

    def scrape():
        text = requests.get(f"http://127.0.0.1:{host.metrics_port}/metrics", timeout=10).text
        return text if 'machine="web"' in text else ""

    try:
        text = eventually(scrape)
    finally:
        host.guest("stuck").qemu.resume()
    sh("promtool", "check", "metrics", input=text)
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    of_web = {s.name: s.value for s in samples if s.labels.get("machine") == "web"}
    assert of_web["poollet_vm_cpu_seconds_total"] > 0
    assert of_web["poollet_vm_memory_bytes"] > 10 << 20
    assert {"poollet_vm_disk_read_bytes_total", "poollet_vm_network_receive_bytes_total"} <= set(
        of_web
    )
    assert "poollet_time_to_running_seconds_count 2.0" in text
    asked_for = re.findall(r"poollet_\w+", str(manifests_of("monitoring", "n", "i")))
    # Those of a feature have no sample until it is used.
    source = "".join(each.read_text() for each in ROOT.glob("poollet/**/*.py"))
    declared = re.findall(r'(?:Family|Gauge|Counter)\(\s*"(poollet_\w+)"', source)
    unsampled = set(asked_for) - {sample.name for sample in samples}
    assert {name.removesuffix("_total") for name in unsampled} <= set(declared)


def test_secure_metrics_are_for_those_whom_kubernetes_allows(make_host, api, cluster):
    host = make_host()
    host.start(metrics_bind_address=f"127.0.0.1:{host.metrics_port}")
    for manifest in manifests_of("monitoring", api.namespace, "image"):
        if manifest["kind"] in ("ServiceAccount", "ClusterRole", "ClusterRoleBinding"):
            api.apply(manifest)
    api.put("ServiceAccount", "stranger")

    def status(token):
        session = host.https_session()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return session.get(
            f"https://127.0.0.1:{host.metrics_port}/metrics", headers=headers
        ).status_code

    eventually(lambda: status(api.token("poollet-metrics-reader")) == 200)
    assert [status(token) for token in ("", "made-up", api.token("stranger"))] == [401, 401, 403]


def test_json_logs_name_the_machine_and_are_quiet_at_rest(make_host, api):
    host = make_host(log_format="json", heartbeat_interval="200ms").start()
    host.idler("web")
    api.await_state("web", "Running")
    said = host.log
    host.await_heartbeats(5)
    assert host.log == said
    lines = {line["event"]: line for line in map(json.loads, said.splitlines())}
    assert lines["the VM started"]["machine"] == f"{api.namespace}/web"


def test_the_boot_log_can_be_followed_and_read_after_the_guest_stopped(host, api):
    host.machine("web")
    host.guest("web")
    command = [POOLLET, "logs", "web", "-f", f"--state-dir={host.state_dir}"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as following:
        assert any(GREETING in line for line in following.stdout)
        following.send_signal(signal.SIGINT)
    host.edit("web", power="Off")
    api.await_state("web", "Shutdown")
    assert GREETING in host.cli("logs", f"{api.namespace}/web").stdout
    assert "did you mean web?" in host.cli("logs", "wbe").stderr


def test_explain_says_what_waits_and_what_comes_next_and_changes_nothing(make_host, api, cluster):
    host = make_host(heartbeat_interval="500ms").start()
    host.machine("web", [empty_disk("old")], power="Off")
    api.await_devices("web", "root", "old")
    api.put("Volume", "db", spec={"claimRef": {"name": "web-0", "uid": "u"}})
    host.set_volumes("web", {"name": "data", "volumeRef": {"name": "db"}})
    api.await_condition("web", "is claimed by", "VolumesReady")
    host.machine("new", size="none", ignitionRef={"name": "boot"})
    api.await_condition("new", "MachineClass none")

    shown = host.cli("explain", "web").stdout
    cause = f"Volume {api.namespace}/db is claimed by Machine {api.namespace}/web-0"
    assert f'web waits for volume "data": {cause}' in shown
    assert ["volume", "data", "unknown", "absent", "-"] in [
        row.split() for row in shown.splitlines()
    ]
    waits = json.loads(host.cli("explain", "new", "-o", "json").stdout)["waitsFor"]
    assert "/boot does not exist" in waits[0]
    assert "MachineClass none does not exist" in waits[1]
    assert "the API has no Machine nowhere" in host.cli("explain", "nowhere").stderr

    api.put("MachineClass", "too-large", capabilities={"cpu": 1, "memory": "1Pi"})
    host.machine("large", size="too-large")
    api.await_condition("large", "no capacity")
    eventually(lambda: api.events("large"))
    host.await_heartbeats()
    writes = cluster.writes_of(host.pool)
    explained = json.loads(host.cli("explain", "large", "-o", "json").stdout)
    assert explained["nextCalls"] == ['create a VM of class "too-large"']
    assert "no capacity" in explained["waitsFor"][0]
    assert cluster.writes_of(host.pool) == writes


def test_halt_shuts_guests_down_and_nothing_starts_them_until_it_is_undone(host, api, virt):
    host.machine("b")
    guests = [host.boot("a"), host.guest("b").await_boot()]
    halted = host.cli("halt", f"--libvirt-uri={virt.uri}")
    assert halted.stdout == "2 guests shut down, and 0 lost their power\n"
    host.stop()
    host.start()
    api.await_condition("a", "the host is halting")
    assert {guest.domain.state()[1] for guest in guests} == {libvirt.VIR_DOMAIN_SHUTOFF_SHUTDOWN}
    host.cli("halt", "--undo")
    api.await_state("a", "Running")


@pytest.mark.slow
def test_removal_with_the_guests_kept_and_with_everything_gone(host, api, virt):
    guest = host.boot("web")
    host.stop()
    assert guest.run("echo here") == "here"
    guest.domain.destroy()
    guest.domain.create()  # libvirt alone can run it
    guest.await_boot(2)

    host.start()
    api.delete("Machine", "web")
    eventually(lambda: json.loads(host.cli("machines", "-o", "json").stdout) == [])
    api.await_gone("Machine", "web")
    host.stop()
    api.delete("MachinePool", host.pool)
    shutil.rmtree(host.state_dir)
    assert virt.domain_ids() == []


def doctor(host, **flags):
    ended = poollet("doctor", "-o", "json", *as_flags(host.flags | flags))
    findings = sorted(json.loads(ended.stdout), key=lambda each: each["verdict"] == "fault")
    return ended.returncode, {each["check"]: each for each in findings}


def test_doctor_passes_a_sound_host(make_host, virt):
    host = make_host(network_interface_plugin_name="bridge")
    status, findings = doctor(host)
    assert findings["live migration"]["verdict"] == "ok"
    assert status == 0, findings
    for check in ("nwfilter driver", "firmware", "trial domain", "CRDs", "rights", "port"):
        assert findings[check]["verdict"] == "ok"
    assert list((host.state_dir / "trial").iterdir()) == []  # the folder keeps its SELinux label
    assert virt.domain_ids() == []


def test_doctor_names_each_fault_with_its_remedy(make_host, cluster, folder):
    host = make_host()
    (folder / "closed").mkdir(0o700)
    (folder / "nobody").write_bytes(
        cluster.certificates.kubeconfig_for(cluster.authority.issue("nobody"))
    )
    with socket.create_server(("127.0.0.1", host.port)):
        status, findings = doctor(
            host, state_dir=folder / "closed/state", kubeconfig=folder / "nobody"
        )
    faults = {name: each for name, each in findings.items() if each["verdict"] == "fault"}
    assert (status, set(faults)) == (1, {"trial domain", "port", "rights"})
    assert "o+x" in faults["trial domain"]["remedy"]
    assert "may not get machines" in faults["rights"]["detail"]
    absent = doctor(host, libvirt_uri=f"qemu+unix:///system?socket={folder}/none")[1]["libvirt"]
    assert "start libvirtd" in absent["remedy"]


def test_doctor_names_the_ports_that_a_firewall_drops_and_the_rules_that_open_them(make_host):
    host = make_host(network_interface_plugin_name="bridge", address=":20250")
    chain = "chain input {{ type filter hook input priority 0; policy drop; {} }}"
    rules = "table inet wall {{ " + chain + "; }}"
    sh("nft", rules.format("iif lo accept;"))
    try:
        ports = "20250/tcp, 20253/tcp, 20252/udp, 20254/udp"
        finding = doctor(host)[1]["firewall"]
        assert finding["detail"] == "drops by default, and no rule accepts " + ports
        sh("nft", rules.format(finding["remedy"].partition(": ")[2] + ";"))
        assert doctor(host)[1]["firewall"]["verdict"] == "ok"
    finally:
        sh("nft", "delete table inet wall")
