"""The files that users give to `launch`, as they really save them."""

import email
import gzip
import json

import pytest
import yaml

from poollet.base.errors import Fatal
from poollet.client.guest.ssh import public_keys_in
from poollet.client.launching.first_boot import first_boot
from poollet.client.sizes import size_in
from poollet.runtime.guests.watch import usable_addresses

BLOB = "AAAAC3NzaC1lZDI1NTE5AAAAIGb0" + "A" * 40
KEY = f"ssh-ed25519 {BLOB} büro@laptop"
CONFIG = "#cloud-config\npackages: [nginx]\nbootcmd: [echo é]\n"
SAVED = {
    "plain": lambda text: text.encode(),
    "with a mark": lambda text: text.encode("utf-8-sig"),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "on an old Mac": lambda text: text.replace("\n", "\r").encode(),
    "after a blank line": lambda text: f"\n{text}".encode(),
}


def parts(data):
    message = email.message_from_bytes(data)
    leaves = (each for each in message.walk() if not each.is_multipart())
    return [(each.get_content_type(), each.get_payload(decode=True).decode()) for each in leaves]


@pytest.mark.parametrize("how", SAVED)
def test_keys_and_user_data_mean_the_same_however_they_were_saved(how, tmp_path):
    (tmp_path / "key.pub").write_bytes(SAVED[how](f"{KEY}\n"))
    assert public_keys_in(tmp_path / "key.pub") == [KEY]
    for data in (SAVED[how](CONFIG), gzip.compress(SAVED[how](CONFIG))):
        theirs, ours = parts(first_boot([KEY], data, "file").data)
        assert yaml.safe_load(ours[1])["ssh_authorized_keys"] == [KEY]
        assert theirs == ("text/cloud-config", CONFIG)


def test_ignition_gets_the_keys_too():
    made = first_boot([KEY], b'{"ignition": {"version": "3.4.0"}}', "file")
    assert json.loads(made.data)["passwd"]["users"] == [
        {"name": "core", "sshAuthorizedKeys": [KEY]}
    ]
    assert made.user == "core"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "must start with #cloud-config"),
        (b"packages: [nginx]", "must start with #cloud-config"),
        (b"#cloud-config\na: b\n\tc: d", "line 3"),
        (b"#cloud-config\n- a", "no map"),
        (b'{"a": 1}', "not as Ignition"),
        (b"#!/bin/sh\necho \xe9", "not text in UTF-8"),
    ],
)
def test_user_data_that_a_guest_would_ignore_is_refused(data, cause):
    with pytest.raises(Fatal, match=cause):
        first_boot([KEY], data, "file")


def test_a_key_is_taken_in_each_usual_form_but_never_cut_short(tmp_path):
    def keys_in(text):
        (tmp_path / "key.pub").write_text(text)
        return public_keys_in(tmp_path / "key.pub")

    begin, end = "---- BEGIN SSH2 PUBLIC KEY ----", "---- END SSH2 PUBLIC KEY ----"
    exported = f'{begin}\nComment: "a long\\\none"\n{BLOB[:64]}\n{BLOB[64:]}\n{end}\n'
    assert keys_in(exported) == [f"ssh-ed25519 {BLOB}"]
    assert keys_in(f'from="10.0.0.0/8" {KEY}') == [f'from="10.0.0.0/8" {KEY}']
    for length in range(4, len(BLOB)):
        with pytest.raises(Fatal, match="cut short"):
            keys_in(f"ssh-ed25519 {BLOB[:length]}")


@pytest.mark.parametrize("text", ["2G", "2g", "2GB", "2Gi", "2 GiB", "2048M", "2147483648"])
def test_a_size_means_the_same_however_it_is_spelled(text):
    assert size_in("--memory", text) == 2 << 30
    assert size_in("--disk", f"+{text}", present=128 << 20) == (2048 + 128) << 20
    with pytest.raises(Fatal, match="give the whole size"):
        size_in("--disk", f"+{text}")
    with pytest.raises(Fatal, match="is no size"):
        size_in("--disk", f"-{text}", present=4 << 30)


def test_a_private_key_is_refused_and_not_shown(tmp_path):
    (tmp_path / "key").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nsecret\n")
    with pytest.raises(Fatal, match="is a private key") as refusal:
        public_keys_in(tmp_path / "key")
    assert "secret\n" not in str(refusal.value)


def test_only_addresses_are_taken_from_what_a_guest_says():
    told = ["\x1b[2J", "127.0.0.1", "fe80::1%eth0", "2001:DB8::5", "10.0.0.5", "10.0.0.5", "a,b"]
    assert usable_addresses(told) == ["10.0.0.5", "2001:db8::5"]
    assert len(usable_addresses(f"10.0.0.{n}" for n in range(200))) == 16
