import pytest

from tests.lab.base import eventually, side_by_side
from tests.lab.controller import await_reason, refusing_updates
from tests.lab.dns import Bind, Cloudflare, add_record, add_zone


@pytest.fixture(params=[Bind, Cloudflare])
def provider(request, folder, api):
    with request.param(folder / "dns").started() as provider:
        yield provider
    api.send("DELETE", api.url("DNSRecord"))


def reason(api, name, expected):
    return await_reason(api, "DNSRecord", name, expected)


def test_records_are_published_mended_and_removed(api, provider):
    add_zone(api, provider, ownerID="lab", resyncSeconds=1)
    add_record(api, "four", "A", "192.0.2.1", host="Web", ttl=5)
    add_record(api, "more", "A", " 192.0.2.2", host="web")
    add_record(api, "six", "AAAA", "2001:DB8:0::1", host="web")
    add_record(api, "alias", "CNAME", "web.example.test.")
    add_record(api, "text", "TXT", 'a "b"; c\\', "x" * 300)
    for name in ("four", "more", "six", "alias", "text"):
        reason(api, name, "Published")
    assert provider.look_up("web", "A") == ["192.0.2.1", "192.0.2.2"]
    assert provider.look_up("web", "AAAA") == ["2001:db8::1"]
    assert provider.look_up("alias", "CNAME") == ["web.example.test"]
    assert provider.look_up("text", "TXT") == [r'"a \"b\"; c\\"', f'"{"x" * 255}" "{"x" * 45}"']
    assert provider.look_up("_poollet.web", "TXT") == ['"owner=lab types=A,AAAA"']

    provider.set("web", "TXT", '"theirs"')
    provider.set("web", "A", "192.0.2.99")
    eventually(lambda: provider.look_up("web", "A") == ["192.0.2.1", "192.0.2.2"])
    for name, left in (("more", ["192.0.2.1"]), ("four", []), ("six", [])):
        api.delete("DNSRecord", name)
        api.await_gone("DNSRecord", name)
        assert provider.look_up("web", "A") == left
    assert [provider.look_up(name, "TXT") for name in ("web", "_poollet.web")] == [['"theirs"'], []]


def test_what_others_hold_is_never_touched(api, provider):
    provider.set("theirs", "A", "192.0.2.7")
    provider.set("marked", "A", "192.0.2.7")
    provider.set("_poollet.marked", "TXT", '"owner=another types=A"')
    stranger, outsider = api.in_new_namespace(), api.in_new_namespace()
    add_zone(api, provider, namespaces=[api.namespace, stranger.namespace])
    for name in ("theirs", "marked", "ours"):
        add_record(api, name, "A", "192.0.2.1")
    add_record(api, "bad", "A", "192.0.2.300")
    add_record(api, "declined", "A", "192.0.2.1", host="no_host")
    api.put(
        "DNSRecord", "lost", spec={"name": "a.example.org", "type": "A", "values": ["192.0.2.1"]}
    )
    assert "held by someone else, who has A there" in reason(api, "theirs", "Conflict")
    assert "held by another owner" in reason(api, "marked", "Conflict")
    assert "is no IPv4 address" in reason(api, "bad", "Invalid")
    for name, expected in (("declined", "Declined"), ("lost", "NoZone"), ("ours", "Published")):
        reason(api, name, expected)
    for other, expected in ((stranger, "Conflict"), (outsider, "NotAllowed")):
        add_record(other, "ours", "A", "192.0.2.66")
        reason(other, "ours", expected)
        other.delete("DNSRecord", "ours")
    add_record(stranger, "proof", "TXT", "mine", host="_acme-challenge.ours")
    assert "ours.example.test is held by" in reason(stranger, "proof", "Conflict")
    stranger.delete("DNSRecord", "proof")
    for name in ("theirs", "marked", "declined"):
        api.delete("DNSRecord", name)
        api.await_gone("DNSRecord", name)
    found = [provider.look_up(name, "A") for name in ("theirs", "marked", "ours")]
    assert found == [["192.0.2.7"], ["192.0.2.7"], ["192.0.2.1"]]


def test_bad_credentials_and_a_provider_that_is_away_are_told_and_lose_nothing(
    api, provider, controller
):
    add_zone(api, provider)
    add_record(api, "web", "A", "192.0.2.1")
    reason(api, "web", "Published")
    api.secret("dns", dict.fromkeys(provider.credentials, b"d3Jvbmc="))
    await_reason(api, "DNSZone", "zone", "BadCredentials")
    provider.go_away()
    api.secret("dns", provider.credentials)
    api.delete("DNSRecord", "web")
    reason(api, "web", "ProviderAway")
    provider.come_back()
    api.await_gone("DNSRecord", "web")
    assert provider.look_up("web", "A") == []
    assert not any(
        each.decode().strip() in controller.log for each in provider.credentials.values()
    )


def test_a_large_zone_at_rest_costs_listings_and_no_write(api, provider, controller):
    side_by_side(lambda n: add_record(api, f"r{n}", "A", "192.0.2.1", "192.0.2.2"), range(120))
    add_record(api, "wide", "A", *(f"192.0.2.{n}" for n in range(250)))
    add_zone(api, provider, resyncSeconds=1)
    eventually(lambda: str(api.list("DNSRecord")).count("Published") == 121, every=0.3)
    assert len(provider.look_up("wide", "A")) == 250
    before, listings = (controller.writes(), controller.log), provider.listings
    eventually(lambda: provider.listings > listings + 1)
    assert (controller.writes(), controller.log) == before


def test_cloudflare_is_left_alone_for_as_long_as_it_asks_and_an_empty_listing_deletes_nothing(api):
    with Cloudflare().started() as provider:
        provider.throttle_for = 2
        add_zone(api, provider, resyncSeconds=1)
        await_reason(api, "DNSZone", "zone", "Throttled")
        add_record(api, "web", "A", "192.0.2.1")
        reason(api, "web", "Published")
        assert provider.requests[1] - provider.requests[0] >= 2
        records, provider.lists_nothing = dict(provider.records), True
        reason(api, "web", "Declined")
        assert provider.records == records
        api.delete("DNSRecord", "web")


def test_a_declined_name_costs_no_call_when_others_change(api):
    with Cloudflare().started() as provider:
        add_zone(api, provider)
        add_record(api, "declined", "A", "192.0.2.1", host="no_host")
        reason(api, "declined", "Declined")
        changes = len(provider.requests) - provider.listings
        add_record(api, "web", "A", "192.0.2.1")
        reason(api, "web", "Published")
        assert len(provider.requests) - provider.listings == changes + 1
    api.send("DELETE", api.url("DNSRecord"))


def test_a_record_that_cannot_be_written_is_not_published_and_holds_up_no_other(api, provider):
    add_record(api, "frozen", "A", "192.0.2.1")
    with refusing_updates(api, "DNSRecord", "frozen"):
        add_zone(api, provider)
        add_record(api, "web", "A", "192.0.2.1")
        reason(api, "web", "Published")
        assert provider.look_up("frozen", "A") == []
    reason(api, "frozen", "Published")


def test_a_zone_that_is_made_anew_for_another_domain_is_not_given_the_old_names(api, folder):
    with Bind(folder / "dns").started() as provider:
        add_zone(api, provider)
        add_record(api, "web", "A", "192.0.2.1")
        reason(api, "web", "Published")
        api.delete("DNSZone", "zone")
        add_zone(api, provider, zone="example.org")
        await_reason(api, "DNSZone", "zone", "BadCredentials")
        assert "no DNSZone covers web.example.test" in reason(api, "web", "NoZone")
        api.delete("DNSRecord", "web")
        api.await_gone("DNSRecord", "web")
        assert provider.look_up("web", "A") == ["192.0.2.1"]


def test_a_machine_that_is_off_has_no_addresses_and_keeps_its_name(api, provider):
    stranger = api.in_new_namespace()
    add_zone(api, provider, namespaces=[api.namespace, stranger.namespace])
    spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "nowhere"}}
    named = {"annotations": {"poollet.dev/dns-name": "web.example.test"}}
    nics = [api.nic("eth0", "10.0.0.5") | {"state": "Attached"}]
    api.put("Machine", "web", named, spec=spec)
    for state, answer in (("Running", ["10.0.0.5"]), ("Shutdown", [])):
        api.patch("Machine", "web", status={"state": state, "networkInterfaces": nics})
        eventually(lambda answer=answer: provider.look_up("web", "A") == answer)
    add_record(stranger, "web", "A", "192.0.2.66")
    reason(stranger, "web", "Conflict")
    api.delete("Machine", "web")
    reason(stranger, "web", "Published")
    stranger.delete("DNSRecord", "web")
    stranger.await_gone("DNSRecord", "web")
