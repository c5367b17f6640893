from poollet.runtime.networks.firewall_rules import Guarded, link_local_of, ruleset


def test_a_link_local_address_follows_from_a_mac():
    assert str(link_local_of("02:1b:63:84:45:e6")) == "fe80::1b:63ff:fe84:45e6"


def test_ports_are_opened_as_they_are_written():
    rules = ruleset(Guarded(open_ports=["80", "123/udp", "8000-8010/tcp"]))
    for accepted in ("tcp dport 80 ", "udp dport 123 ", "tcp dport 8000-8010 "):
        assert accepted + "accept" in rules


def test_cephs_ports_are_open_to_qemu_only_on_a_host_that_uses_ceph():
    assert "6800" not in ruleset(Guarded(qemu_users=[64055]))
    assert "monitors { 3300, 4000, 6789 }" in ruleset(Guarded(ceph_ports=[4000]))
