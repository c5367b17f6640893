"""The daily commands under IronCore's control plane."""

from poollet.demo.tiny_guest import GREETING
from poollet.manifests.parts import manifests_of
from tests.lab.controller import Controller
from tests.lab.standalone import User


def test_launch_restart_and_quotas_work_and_resize_and_migrate_say_why_not(
    cluster, make_host, folder
):
    for part in ("own-crds", "rbac", "controller"):
        for manifest in manifests_of(part, "poollet-system", "poollet"):
            cluster.api.apply(manifest)
    host = make_host(
        gc_vm_graceful_shutdown_timeout="0", network_interface_plugin_name="bridge"
    ).start()
    operator = User(folder, cluster.kubeconfig.read_text())
    tenant = User(folder, operator("tenant", "create", "wiki", "--cpus=1", "--share=*"))
    probe = {"readinessProbe": {"http": {}}}
    cluster.api.inside("wiki").put("MachineProfile", "web", spec=probe)
    size = "--memory=256Mi", f"--pool={host.pool}"
    assert "is ready at" in tenant("launch", host.registry.guest, "web", *size, "--profile=web")
    assert GREETING in tenant("logs", "web")
    assert "quota" in tenant.refused("launch", host.registry.guest, "more", *size)
    assert "under IronCore a Machine's class can't change" in tenant.refused(
        "resize", "web", "--memory=512Mi"
    )
    for command in (("migrate", "wiki/web"), ("drain", host.pool), ("fence", host.pool, "--yes")):
        assert "a Machine's pool be set only once" in operator.refused(*command)
    with Controller(cluster).started():
        tenant("snapshot", "create", "web", "first")
        assert "is restored" in tenant("snapshot", "restore", "web", "first", "--yes")
    tenant("restart", "web")
    tenant("delete", "web", "--yes")
