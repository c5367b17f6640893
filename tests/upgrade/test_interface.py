"""A program that was written against the release keeps working."""

import json
import sys
from pathlib import Path

import pytest
import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.lab.base import eventually
from tests.lab.host import POOLLET, as_flags, empty_disk
from tests.upgrade.release import RELEASED, RELEASED_POOLLET, run

IN_THE_CHANGELOG = (
    "/--cpu-overcommit/default",
    "-ovn-encryption/default",
    "/--confirmation-wait/default",
)


def breaks(old, new, path=""):
    """Each place where `new` lacks, changes or demands more than `old`. It may offer more."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{path} was {old!r}, and is {new!r}"]
    found = [f"{path}/{key} is gone" for key in old.keys() - new.keys()]
    for key in old.keys() & new.keys():
        found += breaks(old[key], new[key], f"{path}/{key}")
    for key in new.keys() - old.keys():
        if isinstance(new[key], dict) and new[key].get("required") is True:
            found.append(f"{path}/{key} is new, and required")
    return sorted(found)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ({"a": {"required": False}, "b": {"required": False}}, []),
        ({}, ["/a is gone"]),
        ({"a": {"required": True}}, ["/a/required was False, and is True"]),
        ({"a": {"required": False}, "b": {"required": True}}, ["/b is new, and required"]),
    ],
)
def test_what_counts_as_a_break(new, expected):
    assert breaks({"a": {"required": False}}, new) == expected


def test_commands_flags_python_names_and_messages_stay():
    script = Path(__file__).with_name("describe.py")
    old = json.loads(run(RELEASED / "python", script))
    assert "--pool-name" in old["poollet"]["commands"]["run"]["takes"]
    assert "run" in old["python"]["MachineReconciler"]
    found = breaks(old, json.loads(run(sys.executable, script)))
    assert [each for each in found if not any(name in each for name in IN_THE_CHANGELOG)] == []


def fields_of(schema):
    """Each field's type, default and values, as `breaks` compares them."""
    described = {key: schema.get(key) for key in ("type", "default")}
    described["values"] = dict.fromkeys(schema.get("enum", ()), True)
    for name, inner in schema.get("properties", {}).items():
        described[f".{name}"] = fields_of(inner) | {"required": name in schema.get("required", ())}
    for key in schema.keys() & {"items", "additionalProperties"}:
        described[key] = fields_of(schema[key])
    return described


def test_each_field_of_the_crds_stays():
    def crds_of(program):
        return {
            (crd["metadata"]["name"], version["name"]): {
                "fields": fields_of(version["schema"]["openAPIV3Schema"]),
                "subresources": version.get("subresources", {}),
            }
            for crd in yaml.load_all(run(program, "manifests", "crds"), yaml.CSafeLoader)
            for version in crd["spec"]["versions"]
        }

    old = crds_of(RELEASED_POOLLET)
    assert len(old) == 24
    assert breaks(old, crds_of(POOLLET)) == []


def shape_of(value):
    """JSON without its values. A list has the shape of all its items together."""
    if isinstance(value, dict):
        return {key: shape_of(each) for key, each in value.items()}
    if isinstance(value, list):
        return {str(type(each)): shape_of(each) for each in value}
    return type(value).__name__


def test_json_output_and_metrics_keep_their_shape(make_host, api, folder):
    def outputs_of(program, name, address):
        host = make_host(network_interface_plugin_name="bridge", metrics_secure="false")
        host.command = [program, "run"]
        host.start(metrics_bind_address=f"127.0.0.1:{host.metrics_port}")
        host.idler(name, [empty_disk("data")], [api.nic(name, address, network=name)])
        api.await_state(name, "Running")
        host.set_volumes(name, empty_disk("data"), {"name": "late", "volumeRef": {"name": "late"}})
        api.await_condition(name, "does not exist", "VolumesReady")
        state = f"--state-dir={host.state_dir}"
        commands = {
            "machines": [state],
            "explain": [name, state],
            "image list": [state],
            "backup list": [state, f"--backup-dir={folder}"],
            "doctor": as_flags(host.flags),
        }
        shapes = {
            command: shape_of(json.loads(run(program, *command.split(), "-o", "json", *arguments)))
            for command, arguments in commands.items()
        }
        return shapes | {"metrics": eventually(lambda: metrics_of(host))}

    (folder / "poollet-1.tar").touch()
    old = outputs_of(RELEASED_POOLLET, "old", "10.1.0.5")
    assert all(old.values())
    assert breaks(old, outputs_of(POOLLET, "new", "10.2.0.5")) == []


def metrics_of(host):
    text = requests.get(f"http://127.0.0.1:{host.metrics_port}/metrics", timeout=10).text
    assert "poollet_vm_network_receive_bytes_total{" in text
    return {
        family.name: {
            "type": family.type,
            "labels": sorted({label for sample in family.samples for label in sample.labels}),
        }
        for family in text_string_to_metric_families(text)
        if family.name.startswith("poollet_")
    }
