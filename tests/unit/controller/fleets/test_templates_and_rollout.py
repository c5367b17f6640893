import asyncio
import json
import threading

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from poollet.api.bootstrap import Bootstrap
from poollet.api.fleets import DeploymentSpec, MachineDeployment
from poollet.controller.fleets import bootstrap
from poollet.controller.fleets.deployments import _set_for
from poollet.controller.fleets.rollout import Tally, next_sizes
from poollet.controller.fleets.templates import BadDocument, expand, parse
from tests.lab.controller import ephemeral_nic, fleet

amounts = st.integers(0, 3) | st.sampled_from(["0%", "10%", "50%", "100%"])


def spec_of(replicas, surge, unavailable):
    return msgspec.convert(
        fleet(replicas, maxSurge=surge, maxUnavailable=unavailable), DeploymentSpec
    )


def test_surge_rounds_up_and_unavailable_down():
    assert spec_of(10, "25%", "25%").leeway == (3, 2)
    assert spec_of(3, 0, "10%").leeway == (0, 1)  # or nothing could ever move


@given(st.integers(0, 9), amounts, amounts, st.randoms(use_true_random=False))
def test_a_rollout_keeps_within_its_bounds_however_late_the_sets_follow(
    replicas, surge, unavailable, chance
):
    spec = spec_of(replicas, surge, unavailable)
    over, under = spec.leeway
    split = chance.randint(0, replicas)
    sets = [Tally(0, 0, 0), Tally(split, split, split), Tally(*[replicas - split] * 3)]
    for turn in range(200):
        size, sizes = next_sizes(spec, sets[0], sets[1:])
        sets = [each._replace(wanted=n) for each, n in zip(sets, [size, *sizes], strict=True)]
        for index in [chance.randrange(3)] if turn < 20 else range(3):
            wanted, existing, available = sets[index]
            sets[index] = Tally(wanted, wanted, min(wanted, available + (available < existing)))
        assert sum(each.existing for each in sets) <= replicas + over
        assert sum(each.available for each in sets) >= replicas - under
    assert sets == [Tally(replicas, replicas, replicas), Tally(0, 0, 0), Tally(0, 0, 0)]


@pytest.mark.parametrize("available", [0, 2])
def test_a_template_that_never_ran_goes_before_older_machines_that_are_down(available):
    sound, broken = Tally(3, 3, available), Tally(1, 1, 0)
    assert next_sizes(spec_of(3, 1, 0), Tally(0, 0, 0), [sound, broken]) == (0, [3, 0])


def test_a_templates_set_has_the_same_name_in_every_release():
    devices = {
        "networkInterfaces": [ephemeral_nic("eth0", "net")],
        "volumes": [{"name": "a", "emptyDisk": {}}],
    }
    spec = fleet(3, machine=devices, bootstrap={"document": "{}", "values": [{"name": "A"}]})
    deployment = msgspec.convert({"metadata": {"name": "web"}, "spec": spec}, MachineDeployment)
    assert _set_for(deployment).name == "web-211d682dec"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$(A)$(A)", "11"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$(B) $A $(A", "$(B) $A $(A"),
        ("$(C)", "$(A)"),
    ],
)
def test_references_follow_the_rules_of_a_containers_env(text, expected):
    assert expand(text, {"A": "1", "C": "$(A)"}) == expected


def render(document, values):
    return parse(document).fill(values)


@given(st.text() | st.sampled_from(["yes", "0644", "a: b\nc: d", "*x", '"}', "~"]))
def test_a_value_is_never_syntax(value):
    cloud = render("#cloud-config\nmode: 0644\nrun: [$(A)]\nfile: |\n  x $(A)\n", {"A": value})
    assert cloud.startswith(b"#cloud-config\nmode: 0644\n")
    assert yaml.safe_load(cloud) == {"mode": 0o644, "run": [value], "file": f"x {value}\n"}
    assert json.loads(render('{"a": ["$(A)", 1]}', {"A": value})) == {"a": [value, 1]}


@pytest.mark.parametrize("clean", ["#cloud-config\na: |\n  $(A)\n  b\n", '{\n"a": "$(A)"}\n'])
def test_a_document_reads_the_same_however_it_was_saved(clean):
    for saved in ("\ufeff" + clean, clean.replace("\n", "\r\n"), "\n" + clean + "\n"):
        assert render(saved, {"A": "1"}) == render(clean, {"A": "1"})


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ("#!/bin/sh\necho $(A)", "neither Ignition's JSON nor YAML"),
        ('{"a": 1,}', "line 1"),
        ('{"a": ' + "[" * 9999, "nested too deeply"),
        ('{"a": [' + '"$(A)",' * 99 + '""]}', "over 900000 bytes"),
        ('{"a": ' + "1" * 5000 + "}", "out of range"),
        ('#cloud-config\na: "\\UFFFFFFFF"', "out of range"),
    ],
    ids=range(6),
)
def test_a_document_that_cannot_be_filled_safely_is_refused(document, cause):
    with pytest.raises(BadDocument, match=cause):
        render(document, {"A": "x" * 10_000})


async def test_other_work_goes_on_while_a_document_is_rendered(monkeypatch):
    went_on = threading.Event()
    monkeypatch.setattr(bootstrap, "parse", lambda _: went_on.wait(30) and parse("{}"))
    asyncio.get_running_loop().call_soon(went_on.set)
    assert (
        await bootstrap.validation_error_in(Bootstrap(document="a slow one"), is_group=False) == ""
    )


async def test_a_document_is_parsed_once_for_all_its_machines(monkeypatch):
    parsed = []
    monkeypatch.setattr(bootstrap, "parse", lambda text: parsed.append(text) or parse(text))
    for name in ("a", "b"):
        filled = await bootstrap._rendered('{"once": "$(HOST)"}', {"HOST": name})
        assert json.loads(filled) == {"once": name}
    assert len(parsed) == 1
