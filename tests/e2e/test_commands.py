"""The commands that stand on their own, and what they say to bad input."""

import os
import pty
import signal
import socket
import ssl
import subprocess

import psutil
import pytest
import requests
import yaml

from poollet.controlplane.programs import find_programs
from poollet.demo.tiny_guest import GREETING
from tests.lab.base import call, eventually, free_ports, sh
from tests.lab.host import POOLLET, Daemon, poollet


def leftovers(folder):
    return [each.info for each in psutil.process_iter(["cmdline"]) if folder in str(each.info)]


def kubectl(kubeconfig, *arguments, **options):
    return sh(
        call(find_programs(print))["kubectl"], "--kubeconfig", kubeconfig, *arguments, **options
    )


def test_the_demo_greets_and_on_a_terminal_stays_until_ctrl_c():
    ours, theirs = pty.openpty()
    demo = subprocess.Popen([POOLLET, "demo"], stdout=theirs, stderr=theirs)
    os.close(theirs)
    try:
        shown = ""
        while "Ctrl-C" not in shown:
            shown += os.read(ours, 4096).decode(errors="replace")
        assert GREETING in shown
        kubeconfig = shown.partition("KUBECONFIG=")[2].split()[0]
        row = kubectl(kubeconfig, "get", "machines").splitlines()[1].split()
        assert row[:5] == ["hello", "tiny", "demo", "On", "Running"]
        beside = {"KUBECONFIG": kubeconfig, "POOLLET_STATE_DIR": os.path.dirname(kubeconfig)}
        examined = poollet("doctor", env=os.environ | beside)
        assert examined.returncode == 0, examined.stdout
    finally:
        demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0
        os.close(ours)
    folder = kubeconfig.removesuffix("/state/kubeconfig")
    assert not os.path.exists(folder)
    assert leftovers(folder) == []


def test_standalone_asks_for_credentials_and_keeps_its_data(folder, virt):
    api_port, port = free_ports(2)
    flags = {
        "standalone": "true",
        "pool_name": "alone",
        "state_dir": folder / "state",
        "libvirt_uri": virt.uri,
        "standalone_address": f"127.0.0.1:{api_port}",
        "address": f"127.0.0.1:{port}",
    }
    daemon, kubeconfig = Daemon([POOLLET, "run"], folder, flags), folder / "state/kubeconfig"
    try:
        daemon.launch().await_log("registered")
        kubectl(kubeconfig, "create", "secret", "generic", "kept")
        children = {each.name(): each for each in psutil.Process(daemon.process.pid).children()}
        authority = folder / "state/private/control-plane/ca.crt"
        assert (
            requests.get(f"https://127.0.0.1:{api_port}/api", verify=authority).status_code == 401
        )
        etcd_ports = [c.laddr for c in children["etcd"].net_connections() if c.status == "LISTEN"]
        assert len(etcd_ports) == 2
        for address in etcd_ports:
            assert address.ip == "127.0.0.1"
            with pytest.raises((ssl.SSLError, ConnectionError)):
                ask_without_certificate(address)

        daemon.stop()
        assert leftovers(str(folder)) == []
        daemon.launch().await_log("registered", 2)
        assert "kept" in kubectl(kubeconfig, "get", "secrets")
    finally:
        daemon.kill()
    eventually(lambda: leftovers(str(folder)) == [])


def ask_without_certificate(address):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection(address)) as connection:
        connection.sendall(b"GET /version HTTP/1.0\r\n\r\n")
        return connection.recv(100)


def test_the_printed_crds_apply_with_kubectl(cluster):
    printed = poollet("manifests", "crds").stdout
    kinds = {each["spec"]["names"]["kind"] for each in yaml.safe_load_all(printed)}
    assert kinds >= {"Machine", "MachinePool", "MachineClass", "Network", "Volume", "Prefix"}
    applied = kubectl(cluster.kubeconfig, "apply", "--dry-run=server", "-f-", input=printed)
    assert len(applied.splitlines()) == len(kinds)


@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        ([], "", "--pool-name is needed"),
        (["--pool-nam=a"], "", "--pool-name"),
        (["--pool-name=Big_Host"], "", "use lower-case letters"),
        (["--pool-name=a"], "", "give --kubeconfig, or --standalone"),
        (["--pool-name=a", "--cpu-overcommit=0"], "", "--cpu-overcommit: it must be more than 0"),
        (["--pool-name=a", "--relist-period=5"], "", "'5' is no duration"),
        (["--pool-name=a", "--reserved-memory=2GB"], "", "'2GB' is no quantity"),
        (["--pool-name=a", "--standalone=maybe"], "", "neither true nor false"),
        (["--pool-name=a", "--nic-downward-api-label=a=spec.x"], "", "no field path"),
        (["--pool-name=a", "--kubeconfig=/nowhere"], "", "No such file"),
        (["--pool-name=a", "--kubeconfig=FILE"], "users: [token: hush\n", "line 2"),
        (["--pool-name=a", "--kubeconfig=FILE"], "just text", "can't be used"),
        (["--pool-name=a", "--kubeconfig=FILE"], "", "can't be used"),
        (["--config=FILE"], "pool-nmae: a", "no option 'pool-nmae'; did you mean pool-name?"),
        (["--config=FILE"], "poolName: a\nlog_format: jsn", "log-format: 'jsn' is none of"),
    ],
)
def test_bad_input_ends_the_process_with_one_line(folder, arguments, content, cause):
    (folder / "file").write_text(content)
    arguments = [each.replace("FILE", str(folder / "file")) for each in arguments]
    ended = poollet("run", f"--state-dir={folder}", *arguments, env={"HOME": str(folder)})
    assert ended.returncode != 0
    assert len(ended.stderr.splitlines()) == 1
    assert cause in ended.stderr
    assert "hush" not in ended.stderr


def test_a_refusal_that_retrying_cannot_mend_ends_the_agent(make_host, cluster, folder):
    (folder / "nobody").write_bytes(
        cluster.certificates.kubeconfig_for(cluster.authority.issue("nobody"))
    )
    host = make_host(kubeconfig=folder / "nobody").launch()
    assert host.process.wait(60) == 1
    assert 'is forbidden: User "nobody" cannot' in host.log.splitlines()[-1]


def test_two_daemons_cannot_share_a_state_directory(host, make_host):
    second = make_host(state_dir=host.state_dir).launch()
    assert second.process.wait(60) == 1
    assert "another poollet already uses" in second.log


def test_no_copy_of_the_client_key_is_left_in_the_temporary_folder(make_host, folder):
    host = make_host()
    (folder / "tmp").mkdir()
    host.environment["TMPDIR"] = str(folder / "tmp")
    host.start()
    assert list((folder / "tmp").iterdir()) == []
