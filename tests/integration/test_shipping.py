"""What we hand to systemd, Kubernetes, Prometheus and readers."""

import json
import re
import sys

import pytest
import yaml

from poollet.cli.settings import Settings
from poollet.options import AgentOptions, MonitoringOptions
from tests.e2e.test_commands import kubectl
from tests.lab.base import ROOT, sh
from tests.lab.host import POOLLET, poollet
from tools.manual.pages import PAGES


def printed(*arguments):
    return poollet("manifests", *arguments).stdout


def test_systemd_accepts_the_units_and_we_accept_their_config(folder):
    units = []
    for unit in ROOT.glob("systemd/*.service"):
        units.append(folder / unit.name)
        units[-1].write_text(unit.read_text().replace("ExecStart=poollet", f"ExecStart={POOLLET}"))
    sh("systemd-analyze", "verify", "--recursive-errors=no", *units)
    assert len(units) == 2
    example = (ROOT / "systemd/config.yaml").read_text()
    (folder / "config.yaml").write_text(re.sub(r"(?m)^# ([-a-z]+: )", r"\1", example))
    assert Settings({}, str(folder / "config.yaml")).get(AgentOptions).pool_name == "host-1"


def test_each_part_applies_as_it_is(own_cluster):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {
            "name": "v1",
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": anything},
        }
        names, group = {"kind": kind, "plural": f"{kind.lower()}s"}, "monitoring.coreos.com"
        spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
        own_cluster.api.put("CustomResourceDefinition", f"{names['plural']}.{group}", spec=spec)
    kubectl(own_cluster.kubeconfig, "wait", "--for=condition=Established", "crd", "--all")

    for part in ("own-crds", "rbac", "roles", "agent", "controller", "monitoring", "all"):
        text = printed(part, f"--namespace=for-{part}", "--image=registry.example.com/poollet:1")
        applied = kubectl(own_cluster.kubeconfig, "apply", "-f-", input=text)
        assert len(applied.splitlines()) == len(list(yaml.safe_load_all(text)))
    (agent,) = own_cluster.api.inside("for-agent").list("DaemonSet", "apps/v1")
    assert agent["spec"]["template"]["spec"]["containers"][0]["image"].endswith("/poollet:1")


def test_the_agent_accepts_its_config_map(folder):
    (config,) = (
        each for each in yaml.safe_load_all(printed("agent")) if each["kind"] == "ConfigMap"
    )
    (folder / "config").write_text(config["data"]["config.yaml"])
    assert (
        Settings({}, str(folder / "config")).get(MonitoringOptions).metrics_bind_address.port
        == 8443
    )


def test_prometheus_accepts_the_alerts_and_the_dashboards_queries(folder):
    by_kind = {each["kind"]: each for each in yaml.safe_load_all(printed("monitoring"))}
    rules = by_kind["PrometheusRule"]["spec"]
    panels = json.loads(by_kind["ConfigMap"]["data"]["poollet.json"])["panels"]
    queries = [{"record": f"p{each['id']}", "expr": each["targets"][0]["expr"]} for each in panels]
    rules["groups"].append({"name": "panels", "rules": queries})
    (folder / "rules").write_text(yaml.safe_dump(rules))
    assert "SUCCESS" in sh("promtool", "check", "rules", folder / "rules")


@pytest.mark.parametrize(
    "example", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name
)
def test_the_api_accepts_each_example(cluster, api, example):
    how = "apply", "--dry-run=server", "--validate=strict", f"--namespace={api.namespace}"
    assert "/" in kubectl(cluster.kubeconfig, *how, "-f", example)


@pytest.mark.parametrize("name", PAGES)
def test_the_generated_pages_are_fresh(name):
    assert (ROOT / "docs" / name).read_text() == PAGES[name](), "run ./dev docs"


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ("machine.spec.power", 'Default: "On". It can change.'),
        ("machinemigration.spec.machineRef", "Required. It can't change."),
        ("machinedeployment.spec.template.spec.machineClassRef", "that are made afterwards."),
        ("volume.status.access.driver", "such as `ceph`. Required. It is reported."),
    ],
)
def test_kubectl_explains_a_field_with_its_default_and_whether_it_can_change(cluster, field, said):
    assert said in " ".join(kubectl(cluster.kubeconfig, "explain", field).split())


def test_each_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
    target_of_a_link = re.compile(r"\]\((.*?)\)")
    links = [(page, link) for page in pages for link in target_of_a_link.findall(page.read_text())]
    assert len(links) > 50
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if "://" not in link:
            assert target.exists(), f"{page.name}: {link}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {link}"


def test_help_loads_nothing_heavy():
    loaded = sh(sys.executable, "-c", "import sys, poollet.cli; print(*sys.modules)").split()
    assert not {"kubernetes", "grpc", "aiohttp", "libvirt", "structlog", "yaml"} & set(loaded)


def test_version_and_completion():
    assert poollet("--version").stdout.startswith("poollet 0.")
    asking = {
        "_POOLLET_COMPLETE": "complete_bash",
        "COMP_WORDS": "poollet run --pool-n",
        "COMP_CWORD": "2",
    }
    assert poollet(env=asking).stdout.split() == ["--pool-name"]
