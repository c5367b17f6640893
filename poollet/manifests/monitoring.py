"""What the Prometheus operator and Grafana need."""

import json
from collections.abc import Iterator

from poollet.api.rights import AGENT
from poollet.manifests.build import Manifest, resource
from poollet.manifests.controller import CONTROLLER
from poollet.manifests.rbac import account, granted
from poollet.manifests.workloads import NAME_LABEL

_OPERATOR = "monitoring.coreos.com/v1"
_READER = "poollet-metrics-reader"

# Name: expression, for how long, what to do.
_ALERTS = {
    "PoolletDown": ('up{job=~"poollet.*"} == 0', "5m", "It can't be scraped. Guests run on."),
    "PoolletLibvirtAway": ("poollet_libvirt_up == 0", "2m", "Run `poollet doctor` on the host."),
    "PoolletReconcilesFail": (
        'rate(poollet_reconciles_total{result="failed"}[5m]) > 0',
        "15m",
        "Its log names the cause.",
    ),
    "PoolletVMsStayPending": (
        'poollet_vms{state="pending"} > 0',
        "30m",
        "`poollet machines` on the host says why.",
    ),
    "PoolletOrphans": ("poollet_orphans > 0", "15m", "Adopt or delete them: `poollet orphan`."),
    "PoolletMigrationUndecided": (
        'poollet_migrating_vms{stage="Undecided"} > 0',
        "1m",
        "A guest stands still. Its MachineMigration says which host it waits for.",
    ),
    "PoolletBackupsFail": (
        "poollet_failing_backups > 0",
        "30m",
        "`kubectl get machinesnapshots -A` shows which, and their condition BackedUp why.",
    ),
    "PoolletScheduleBehind": (
        "poollet_schedule_behind > 0",
        "15m",
        "SnapshotSchedule {{ $labels.namespace }}/{{ $labels.schedule }} says why.",
    ),
    "PoolletFailoverAtRisk": (
        "poollet_failover_at_risk > 0",
        "10m",
        "`poollet drill {{ $labels.pool }}` says which Machines, and why.",
    ),
    "PoolletDiskFills": (
        "poollet_state_free_bytes < 5 * 2^30",
        "5m",
        "Guests pause when it is full. Try `poollet image prune`.",
    ),
}


def _by_machine(metric: str) -> str:
    return f"topk(10, sum by (namespace, machine) (rate({metric}[5m])))"


_PANELS = {
    "VMs": ("sum by (state) (poollet_vms)", "none"),
    "Allocatable": ("sum by (class) (poollet_class_allocatable)", "none"),
    "Time to Running, p95": (
        "histogram_quantile(0.95, sum by (le) (rate(poollet_time_to_running_seconds_bucket[1h])))",
        "s",
    ),
    "Reconciles": ("sum by (controller, result) (rate(poollet_reconciles_total[5m]))", "ops"),
    "Queues": ("sum by (controller) (poollet_queue_depth)", "none"),
    "API requests": ("sum by (method, code) (rate(poollet_api_requests_total[5m]))", "reqps"),
    "CPU": (_by_machine("poollet_vm_cpu_seconds_total"), "none"),
    "Memory": ("topk(10, sum by (namespace, machine) (poollet_vm_memory_bytes))", "bytes"),
    "Migrations": ("sum by (instance, direction) (rate(poollet_migration_bytes_total[1m]))", "Bps"),
    "Disk writes": (_by_machine("poollet_vm_disk_written_bytes_total"), "Bps"),
    "Sent": (_by_machine("poollet_vm_network_transmit_bytes_total"), "Bps"),
}


def monitoring(namespace: str) -> Iterator[Manifest]:
    yield resource("v1", "ServiceAccount", _READER, namespace)
    token = resource("v1", "Secret", _READER, namespace, type="kubernetes.io/service-account-token")
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": _READER}
    yield token
    may_scrape = {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}
    yield from granted(_READER, [may_scrape], [account(_READER, namespace)])
    endpoint = {
        "port": "metrics",
        "scheme": "https",
        "honorLabels": True,  # a VM's namespace is its Machine's, not the agent's
        "authorization": {"credentials": {"name": _READER, "key": "token"}},
        # Each host signs its own certificate. The token is good for nothing but metrics.
        "tlsConfig": {"insecureSkipVerify": True},
    }
    ours = {
        "matchExpressions": [{"key": NAME_LABEL, "operator": "In", "values": [AGENT, CONTROLLER]}]
    }
    spec = {"selector": ours, "endpoints": [endpoint]}
    yield resource(_OPERATOR, "ServiceMonitor", "poollet", namespace, spec=spec)
    yield resource(_OPERATOR, "PrometheusRule", "poollet", namespace, spec=_alerts())
    dashboard = {"poollet.json": json.dumps(_dashboard(), indent=1)}
    labels = {"grafana_dashboard": "1"}
    yield resource("v1", "ConfigMap", "poollet-dashboard", namespace, labels, data=dashboard)


def _alerts() -> Manifest:
    rules = [
        {
            "alert": name,
            "expr": expression,
            "for": lasting,
            "labels": {"severity": "warning"},
            "annotations": {"summary": "{{ $labels.instance }}: " + advice},
        }
        for name, (expression, lasting, advice) in _ALERTS.items()
    ]
    return {"groups": [{"name": "poollet", "rules": rules}]}


def _dashboard() -> Manifest:
    panels = [
        {
            "id": number + 1,
            "title": title,
            "type": "timeseries",
            "datasource": {"type": "prometheus", "uid": "${source}"},
            "gridPos": {"x": number % 2 * 12, "y": number // 2 * 8, "w": 12, "h": 8},
            "fieldConfig": {"defaults": {"unit": unit}},
            "targets": [{"refId": "A", "expr": expression}],
        }
        for number, (title, (expression, unit)) in enumerate(_PANELS.items())
    ]
    source = {"name": "source", "type": "datasource", "query": "prometheus"}
    return {
        "uid": "poollet",
        "title": "poollet",
        "schemaVersion": 39,
        "templating": {"list": [source]},
        "panels": panels,
    }
