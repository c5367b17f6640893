import pytest

from poollet.controller.dns.values import plain_name, plain_value


def test_spellings_of_one_name_or_address_are_equal():
    assert plain_name("Web.Example.ORG.") == "web.example.org"
    assert plain_value("AAAA", "2001:DB8:0::1") == "2001:db8::1"


def test_an_address_of_the_other_family_is_refused():
    with pytest.raises(ValueError, match="2001:db8::1"):
        plain_value("A", "2001:db8::1")
