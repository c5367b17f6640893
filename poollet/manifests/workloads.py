"""The agent's DaemonSet, with its ConfigMap and Service."""

from collections.abc import Iterator

import yaml

from poollet.api.rights import AGENT
from poollet.manifests.build import Manifest, resource

NAME_LABEL = "app.kubernetes.io/name"
HYPERVISOR_LABEL = "poollet.dev/hypervisor"
HEALTH_PORT = 8081
METRICS_PORT = 8443

# Each at the same path inside as outside, since QEMU on the host opens what the agent names.
_HOST_PATHS = {
    "state": ("/var/lib/poollet", "DirectoryOrCreate"),
    "libvirt": ("/run/libvirt", "Directory"),
    "libvirt-logs": ("/var/log/libvirt", "DirectoryOrCreate"),
    "tpm-state": ("/var/lib/libvirt/swtpm", "DirectoryOrCreate"),
}

_CAPABILITIES = [
    "DAC_OVERRIDE",  # libvirt gives a running guest's files to QEMU's user
    "FOWNER",
    "NET_ADMIN",  # for the firewall, and the tunnels between hosts
    "SETUID",  # images are converted as another user
    "SETGID",
    "KILL",
]


def agent(namespace: str, image: str, *, has_controller: bool) -> Iterator[Manifest]:
    """Without a controller to approve their certificates, its pods share one account."""
    config = yaml.safe_dump({"metrics-bind-address": f":{METRICS_PORT}", "log-format": "json"})
    yield resource("v1", "ConfigMap", AGENT, namespace, data={"config.yaml": config})
    main = container(image, "run", *["--bootstrap-as-node"] * has_controller) | {
        "env": [
            _from_pod("POOLLET_POOL_NAME", "spec.nodeName"),
            _from_pod("POOLLET_ADDRESSES_IP_OVERRIDE", "status.hostIP"),
        ],
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/poollet", "readOnly": True},
            *({"name": name, "mountPath": path} for name, (path, _) in _HOST_PATHS.items()),
        ],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], "add": _CAPABILITIES},
            "seLinuxOptions": {"type": "spc_t"},
        },
    }
    pod = {
        "serviceAccountName": AGENT,
        "nodeSelector": {HYPERVISOR_LABEL: "true"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical",
        "hostNetwork": True,
        "containers": [main],
        "volumes": [
            {"name": "config", "configMap": {"name": AGENT}},
            *({"name": n, "hostPath": {"path": p, "type": t}} for n, (p, t) in _HOST_PATHS.items()),
        ],
    }
    yield workload("DaemonSet", AGENT, namespace, pod)
    yield metrics_service(AGENT, namespace)


def container(image: str, *arguments: str) -> Manifest:
    def probe(path: str) -> Manifest:
        return {"httpGet": {"path": path, "port": "health"}, "timeoutSeconds": 5}

    return {
        "name": "poollet",
        "image": image,
        "args": list(arguments),
        "ports": [
            {"name": "health", "containerPort": HEALTH_PORT},
            {"name": "metrics", "containerPort": METRICS_PORT},
        ],
        "livenessProbe": probe("/healthz") | {"failureThreshold": 6},
        "readinessProbe": probe("/readyz"),
        "resources": {"requests": {"cpu": "20m", "memory": "128Mi"}},
    }


def workload(kind: str, name: str, namespace: str, pod: Manifest, **more: object) -> Manifest:
    labels = {NAME_LABEL: name}
    template = {"metadata": {"labels": labels}, "spec": pod | {"enableServiceLinks": False}}
    spec = {"selector": {"matchLabels": labels}, "template": template, **more}
    return resource("apps/v1", kind, name, namespace, labels, spec=spec)


def metrics_service(name: str, namespace: str) -> Manifest:
    labels = {NAME_LABEL: name}
    spec = {
        "clusterIP": "None",
        "selector": labels,
        "publishNotReadyAddresses": True,  # its metrics matter most then
        "ports": [{"name": "metrics", "port": METRICS_PORT, "targetPort": "metrics"}],
    }
    return resource("v1", "Service", name, namespace, labels, spec=spec)


def _from_pod(variable: str, field: str) -> Manifest:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": field}}}
