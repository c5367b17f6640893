"""The driver that docs/explanation/architecture.md teaches works, and is safe by default."""

import re

import pytest

from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri
from tests.lab.base import ROOT
from tests.unit import vms


@pytest.fixture
def driver():
    page = (ROOT / "docs/explanation/architecture.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    return names["NbdVolumes"]()


def volume(encryption_data=None, **attributes):
    connection = {"attributes": {"host": "a"} | attributes, "encryption_data": encryption_data}
    return iri.Volume(name="data", device="oda", connection=connection)


async def test_it_gives_a_disk(driver):
    driver.check(volume())
    prepared = await driver.prepare(vms.record(), vms.device(volume(), port=1))
    assert prepared.xml.find("source/host").get("name") == "a"


def test_encryption_is_refused_and_not_ignored(driver):
    with pytest.raises(Invalid, match="can't open an encrypted volume"):
        driver.check(volume({"encryptionKey": b"key"}))


def test_an_attached_volume_gets_new_labels_but_no_other_server(driver):
    driver.check_update(volume(), volume(rawVolumeLabels="{}"))
    with pytest.raises(Invalid, match="give it a new handle"):
        driver.check_update(volume(), volume(host="b"))
