"""examples/web-fleet.yaml, with real guests and a real BIND."""

import pytest
import requests
import yaml

from tests.e2e.test_commands import kubectl
from tests.lab.base import ROOT, eventually
from tests.lab.controller import await_reason
from tests.lab.dns import Bind
from tests.lab.images import COMMAND_LINE, guest_files

EXAMPLES = ROOT / "examples"


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_three_guests_stay_behind_their_name_through_a_rollout_and_a_crash(
    make_host, api, cluster, controller, folder, virt
):
    host = make_host(network_interface_plugin_name="bridge").start()
    (folder / "disk").write_bytes(bytes(4096))
    boot = (f"--{part}={guest_files() / part}" for part in ("kernel", "initramfs"))
    assert not host.cli(
        "image", "import", "tiny", folder / "disk", *boot, f"--command-line={COMMAND_LINE}"
    ).returncode

    def running():
        """Their addresses."""
        up = [m["metadata"] for m in api.list("Machine") if m["status"]["state"] == "Running"]
        nics = (
            api.get("NetworkInterface", f"{m['name']}-eth0")
            for m in up
            if "deletionTimestamp" not in m
        )
        return sorted(nic["status"]["ips"][0] for nic in nics if nic)

    def serve(version):
        addresses = bind.look_up("web", "A")
        try:
            pages = {requests.get(f"http://{each}", timeout=2).json()["page"] for each in addresses}
        except requests.RequestException:
            return False
        return addresses == running() and len(pages) == 3 and all(version in page for page in pages)

    def apply(text):
        kubectl(cluster.kubeconfig, "apply", f"--namespace={api.namespace}", "-f-", input=text)

    with Bind(folder / "dns").started() as bind:
        api.secret("dns", bind.credentials)
        apply(
            (EXAMPLES / "dns-zone.yaml")
            .read_text()
            .replace(":53", f":{bind.port}")
            .replace("default", api.namespace)
        )
        apply(example := (EXAMPLES / "web-fleet.yaml").read_text())
        eventually(lambda: serve("version 1"), timeout=120, every=0.5)

        apply(example.replace("version 1", "version 2"))
        crashed = []

        def is_rolled_out():
            listed = api.list("Machine")
            alive = [each for each in listed if "deletionTimestamp" not in each["metadata"]]
            up = [each for each in alive if each["status"]["state"] == "Running"]
            if not (3 <= len(up) <= len(alive) <= 4 and len(bind.look_up("web", "A")) >= 2):
                raise RuntimeError(yaml.safe_dump(listed))
            if len(listed) > len(alive) and not crashed:
                controller.kill()
                crashed.append(controller.launch())
            return crashed and len(listed) == 3

        eventually(is_rolled_out, timeout=120, every=0.1)
        await_reason(api, "MachineDeployment", "web", "Complete")
        eventually(lambda: serve("version 2"), timeout=120, every=0.5)

        name = api.list("Machine")[0]["metadata"]["name"]
        api.patch(
            "Machine", name, metadata={"annotations": {"poollet.dev/dns-name": "One.example.test."}}
        )
        (own,) = eventually(lambda: bind.look_up("one", "A"))
        host.edit(name, power="Off")
        eventually(lambda: own not in bind.look_up("one", "A") + bind.look_up("web", "A"))
        api.delete("MachineDeployment", "web")
        eventually(
            lambda: not (virt.domain_ids() or api.list("DNSRecord") or bind.look_up("web", "A"))
        )
