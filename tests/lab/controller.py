"""`poollet controller` under its generated rights, and pools that have no host behind them."""

import contextlib

import yaml

from poollet.credentials.kubeconfig import cluster_entry, kubeconfig
from tests.lab.base import eventually, unique
from tests.lab.cluster import Refusal
from tests.lab.host import POOLLET, Daemon

ACCOUNT = "system:serviceaccount:poollet-system:poollet-controller"


class Controller(Daemon):
    def __init__(self, cluster, **flags):
        token = cluster.api.inside("poollet-system").token("poollet-controller")
        entry = cluster_entry(cluster.server, cluster.authority.certificate_pem)
        path = cluster.folder / unique("controller")
        path.write_text(yaml.safe_dump(kubeconfig(entry, {"token": token})))
        defaults = {"kubeconfig": path, "health_probe_bind_address": 0, "leader_elect": "false"}
        defaults["state_dir"] = cluster.folder / "controller-state"
        super().__init__([POOLLET, "controller"], cluster.folder, defaults | flags)
        self.cluster = cluster

    def start(self):
        before = self.log.count("the controllers run")
        self.launch().await_log("the controllers run", before + 1)
        return self

    @contextlib.contextmanager
    def started(self):
        try:
            yield self.start()
        finally:
            self.kill()
            self.cluster.widen_hosts_rights()
        assert "Traceback" not in self.log, self.log

    def writes(self):
        made = self.cluster.requests(f'"{ACCOUNT}"')
        return [each["requestURI"] for each in made if each["verb"] not in ("get", "list", "watch")]


def paper_pool(api, name, room, labels=None, taints=(), ready="True"):
    api.put("MachinePool", name, {"labels": labels or {}}, spec={"taints": list(taints)})
    allocatable = {f"class/machine.{size}": count for size, count in room.items()}
    conditions = [{"type": "Ready", "status": ready}]
    api.patch("MachinePool", name, status={"allocatable": allocatable, "conditions": conditions})


def ephemeral_nic(name="eth0", *parents, network="net"):
    """With one address from each parent Prefix."""
    templates = [{"spec": {"parentRef": {"name": parent}}} for parent in parents]
    ips = [{"ephemeral": {"prefixTemplate": template}} for template in templates]
    spec = {"networkRef": {"name": network}, "ips": ips}
    return {"name": name, "ephemeral": {"networkInterfaceTemplate": {"spec": spec}}}


def await_status(api, kind, name, field, expected):
    def reached():
        status = (api.get(kind, name) or {})["status"]
        assert status[field] == expected, status
        return status

    return eventually(reached)


def await_reason(api, kind, name, reason, condition="Ready"):
    def reached():
        subject = api.get(kind, name)
        (found,) = [c for c in subject["status"]["conditions"] if c["type"] == condition]
        assert (found["reason"], found["observedGeneration"]) == (
            reason,
            subject["metadata"]["generation"],
        ), found
        return found.get("message", reason)

    return eventually(reached)


def fleet(replicas, version="1", machine=None, **more):
    """The spec of a MachineSet or a MachineDeployment."""
    metadata = {"labels": {"app": "web", "version": version}}
    template = {
        "metadata": metadata,
        "spec": {"machineClassRef": {"name": "tiny"}, **(machine or {})},
    }
    return {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": "web"}},
        "template": template,
        **more,
    }


@contextlib.contextmanager
def refusing_updates(api, kind, name):
    """As a webhook might."""

    def is_refused():
        try:
            api.patch(kind, name, metadata={"labels": {"probe": unique("p")}})
        except Refusal:
            return True

    version, policy = "admissionregistration.k8s.io/v1", unique("frozen")
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["*"]}
    parts = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
            "validations": [{"expression": "false"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": policy, "validationActions": ["Deny"]},
    }
    for part, spec in parts.items():
        api.apply({"apiVersion": version, "kind": part, "metadata": {"name": policy}, "spec": spec})
    eventually(is_refused)
    yield
    for part in parts:
        api.send("DELETE", api.url(part, policy, version))
