"""Quotas, by a controller that has only its generated rights."""

import pytest

from poollet.api.core import WebhookConfiguration
from poollet.api.quotas import FORMER_SIZES, QUOTA_WEBHOOK
from poollet.api.storage import Volume
from tests.lab.base import eventually
from tests.lab.cluster import Refusal
from tests.lab.controller import fleet, paper_pool
from tests.lab.host import empty_disk


def limit(api, **hard):
    hard = {f"requests.{name}": amount for name, amount in hard.items()}
    api.put("ResourceQuota", "limits", spec={"hard": hard})

    def is_enforced():
        too_large = {"resources": {"storage": "1Pi"}}
        manifest = {"apiVersion": Volume.API_VERSION, "kind": "Volume", "spec": too_large}
        try:
            api.apply(manifest | {"metadata": {"name": "probe"}}, dryRun="All")
        except Refusal as refusal:
            return "quota is too small" in str(refusal)

    eventually(is_enforced)


def test_fleets_disks_and_volumes_count_and_a_restart_of_the_controller_forgets_nothing(
    api, controller
):
    limit(api, cpu=3, storage="1Gi")
    api.put("MachineSet", "web", spec=fleet(5, machine={"volumes": [empty_disk("data", "100Mi")]}))
    eventually(lambda: "CPUs: 1 more needed, 0 of 3 left" in str(api.events("web")))
    eventually(lambda: len(api.list("Machine")) == 3)

    controller.kill()
    name = api.list("Machine")[0]["metadata"]["name"]
    api.patch("Machine", name, spec={"power": "Off"})  # it takes no more, so nobody is asked
    with pytest.raises(Refusal, match="failed calling webhook"):
        api.put("Volume", "data", spec={"resources": {"storage": "1Mi"}})
    controller.start()
    limit(api, cpu=3, storage="1Gi")
    with pytest.raises(Refusal, match="800Mi more needed, 724Mi of 1Gi left"):
        api.put("Volume", "data", spec={"resources": {"storage": "800Mi"}})
    api.put("Volume", "data", spec={"resources": {"storage": "700Mi"}})
    for volume, cause in (
        ({"name": "data", "emptyDisk": {"sizeLimit": "1Mi"}}, "can't shrink"),
        ({"name": "root", "localDisk": {"image": "os"}}, "needs a sizeLimit"),
    ):
        with pytest.raises(Refusal, match=cause):
            api.patch("Machine", name, spec={"volumes": [volume]})

    api.patch("Machine", name, spec={"volumes": []})
    with pytest.raises(Refusal, match="needs its old size of 100Mi"):
        api.patch("Machine", name, spec={"volumes": [empty_disk("data", "1Mi")]})

    api.delete("MachineSet", "web")
    api.delete("ResourceQuota", "limits")
    registration = api.url(
        WebhookConfiguration.KIND, QUOTA_WEBHOOK, WebhookConfiguration.API_VERSION
    )
    eventually(lambda: api.send("GET", registration) is None)


def test_a_machine_that_shrinks_counts_with_its_old_size_until_it_has_restarted(api, controller):
    def create_another():
        try:
            return api.put("Machine", "other", spec={"machineClassRef": {"name": "tiny"}})
        except Refusal as refusal:
            return str(refusal)

    def report(applied):
        said = [{"type": "HardwareApplied", "status": applied}]
        api.patch("Machine", "web", status={"observedGeneration": 2, "conditions": said})

    limit(api, cpu=2, storage="1Gi")
    paper_pool(api, "host", {})
    bound = {"machinePoolRef": {"name": "host"}}
    api.put("Machine", "web", spec={"machineClassRef": {"name": "small"}, **bound})
    api.patch("Machine", "web", spec={"machineClassRef": {"name": "tiny"}})
    assert "0 of 2 left" in create_another()
    report("False")
    eventually(lambda: api.get("ResourceQuota", "limits")["metadata"]["annotations"][FORMER_SIZES])
    controller.kill()
    controller.start()
    limit(api, cpu=2, storage="1Gi")
    assert "0 of 2 left" in create_another()
    report("True")
    eventually(lambda: isinstance(create_another(), dict))
    api.delete("ResourceQuota", "limits")
