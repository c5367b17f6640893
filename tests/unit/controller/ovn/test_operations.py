from poollet.controller.ovn.operations import RowKey, operations
from poollet.controller.ovn.rows.row import Link, named_row

PORT = named_row("Logical_Switch_Port", "nic", {}, Link("Logical_Switch", "net", "ports"))
KEY = RowKey(PORT.table, PORT.id)


def kinds(wanted, present, spared=()):
    return [each["op"] for each in operations(wanted, present, spared)]


def test_a_row_is_made_only_together_with_its_link_and_then_left_alone():
    assert kinds({KEY: PORT}, {}) == ["insert", "wait", "mutate"]
    assert kinds({KEY: PORT}, {KEY: PORT.columns}) == []


def test_a_port_that_a_guest_uses_is_not_removed():
    assert kinds({}, {KEY: PORT.columns}) == ["mutate"]
    assert kinds({}, {KEY: PORT.columns}, [PORT.id]) == []
