"""A file reads the same however it was saved, or the message names the cause."""

import json

import pytest
import yaml

from poollet.agent.classes import read_classes
from poollet.agent.pool.addresses import read_addresses
from poollet.base.errors import Fatal
from poollet.cli.settings import Settings
from poollet.options import AgentOptions

CLASSES = [
    {"metadata": {"name": "no"}, "capabilities": {"cpu": 1, "memory": "1.5Gi"}},
    {
        "metadata": {"name": "b", "creationTimestamp": None},
        "capabilities": {"cpu": 0.5, "memory": 1e9},
    },
]
ADDRESSES = [{"addresses": [{"type": "InternalIP", "address": "fd00::1"}]}]
CONFIG = [
    {"pool-name": "1e9", "relistPeriod": "1m30s"},
    {"nic_downward_api_label": {"a": "metadata.uid"}},
]

SHAPES = {
    "documents": yaml.safe_dump_all,
    "sequence": yaml.safe_dump,
    "kubectl": lambda items: yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": items}),
    "json": lambda items: json.dumps(items, indent="\t"),
    "comments": lambda items: "# mine\n---\n" + yaml.safe_dump_all(items) + "\n--- # the end\n",
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


def read_config(path):
    return Settings({}, str(path)).get(AgentOptions)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_every_way_to_save_it_reads_the_same(tmp_path, shape, save):
    def saved(items):
        (tmp_path / "file").write_bytes(save(shape(items)))
        return tmp_path / "file"

    classes = {c.name: dict(c.capabilities.resources) for c in read_classes(saved(CLASSES))}
    assert classes == {"no": {"cpu": 1, "memory": 3 << 29}, "b": {"cpu": 1, "memory": 10**9}}
    assert [each.address for each in read_addresses(saved(ADDRESSES))] == ["fd00::1"]
    assert read_config(saved(CONFIG)) == AgentOptions(
        pool_name="1e9", relist_period=90, nic_downward_api_label={"a": "metadata.uid"}
    )


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (read_classes, b"", "lists no MachineClass"),
        (read_classes, b"- {metadata: {name: a}, capabilities: {cpu: 1}}", "lack memory"),
        (read_classes, b"- {metadata: {name: a}, capabilities: {cpu: 1, memory: 1GB}}", "'1GB'"),
        (read_classes, b"- {name: a}", "class 1: Object missing required field `metadata`"),
        (read_classes, b"a: [", "line 2"),
        (read_classes, b"a:\n\tb: c", "the file has a tab"),
        (read_classes, b"# caf\xe9\n", "not text in UTF-8"),
        (read_classes, b"[" * 100_000, "nesting"),
        (read_addresses, b"addresses: [{type: IP, address: a}]", "the type 'IP' is none of"),
        (read_addresses, b"addresses: [{type: InternalIP, address: a}]", "no IP address"),
        (read_config, b"pool-name: a\npool-name: b", "'pool-name' is given twice"),
        (read_config, b"pool-name: a\n---\npoolName: b", "pool-name is given twice"),
        (read_config, b"pool-name: [a, b]", "pool-name: it takes one value"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, read, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(Fatal) as refusal:
        read(tmp_path / "file")
    assert str(tmp_path / "file") in str(refusal.value)
    assert cause in str(refusal.value)


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("pool-name: file\nprovider-id: file\nwatch-filter: file")
    monkeypatch.setenv("POOLLET_POOL_NAME", "variable")
    monkeypatch.setenv("POOLLET_PROVIDER_ID", "variable")
    options = Settings({"pool_name": "flag"}, str(tmp_path / "file")).get(AgentOptions)
    assert (options.pool_name, options.provider_id, options.watch_filter) == (
        "flag",
        "variable",
        "file",
    )
