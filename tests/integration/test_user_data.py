"""What cloud-init itself makes of the first-boot data that `launch` gives a guest."""

import base64
import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from poollet.base.errors import Fatal
from poollet.client.guest import ssh
from poollet.client.launching.first_boot import first_boot
from tests.lab.base import call, eventually, process, sh

KEY = "ssh-ed25519 ours"
# Its own steps, up to the accounts that it would make.
READER = """
import json, sys, types
from cloudinit import handlers, helpers, user_data, util
from cloudinit.distros import ug_util
from cloudinit.handlers.cloud_config import CloudConfigPartHandler
from cloudinit.handlers.jinja_template import render_jinja_payload

paths = helpers.Paths({"cloud_dir": sys.argv[1]})
merger, others = CloudConfigPartHandler(paths), {}
merger.cloud_buf = {}
for part in user_data.UserDataProcessor(paths).process(sys.stdin.buffer.read()).get_payload():
    kind, text = part.get_content_type(), util.fully_decoded_payload(part)
    if kind == "text/jinja2":
        text = render_jinja_payload(text, "file", {"v1": {"local_hostname": "web"}})
        kind = handlers.type_from_starts_with(text)
    if kind == "text/cloud-config":
        merger._merge_part(text, dict(part))
    elif kind == "text/cloud-config-jsonp":
        merger._merge_patch(text)
    else:
        others[kind] = text
config = merger.cloud_buf
distro = types.SimpleNamespace(get_default_user=lambda: {"name": "debian"})
user, _ = ug_util.extract_default(ug_util.normalize_users_groups(config, distro)[0])
print(json.dumps({"user": user, "config": config, "others": others}))
"""
CONFIG = "#cloud-config\nfqdn: büro\n"
SCRIPT = "#!/bin/sh\necho grüße\n"


def mime(*parts):
    start = 'Content-Type: multipart/mixed; boundary="b"\nMIME-Version: 1.0\n\n'
    return start + "".join(f"--b\n{headers}\n\n{body}\n" for headers, body in parts) + "--b--\n"


def as_cloud_init_reads(text, folder):
    made = first_boot([KEY], text.encode(), "file")
    packages = Path(shutil.which("cloud-init")).parents[1] / "lib/python3/dist-packages"
    command = "/usr/bin/python3", "-c", READER, folder
    read = json.loads(sh(*command, input=made.data.decode(), env={"PYTHONPATH": str(packages)}))
    assert read["user"] == made.user
    assert KEY in read["config"]["ssh_authorized_keys"]
    return read


@pytest.mark.parametrize(
    ("text", "user"),
    [
        (CONFIG, "poollet"),
        (f"---\n{CONFIG}", "poollet"),
        (f"{CONFIG}user: {{name: admin}}", "admin"),
        (f"{CONFIG}user: admin", "admin"),
        (f"{CONFIG}user: {{shell: /bin/zsh}}", "poollet"),
        (f"{CONFIG}users: [{{name: admin}}]\nssh_authorized_keys: [theirs]", "poollet"),
        (
            f"## template: jinja\n{CONFIG}user: admin\nhostname: {{{{ v1.local_hostname }}}}",
            "admin",
        ),
        (f"#cloud-config-archive\n{json.dumps([CONFIG + 'user: admin'])}", "admin"),
        (mime(("Content-Type: text/cloud-config", f"{CONFIG}user: admin")), "admin"),
        (mime(("Content-Type: text/plain; charset=us-ascii", CONFIG)), "poollet"),
        ("From nobody Mon Jan 1\n" + mime(("Content-Type: text/cloud-config", CONFIG)), "poollet"),
    ],
    ids=range(11),
)
def test_the_account_that_ssh_uses_has_the_key_and_their_settings_hold(text, user, tmp_path):
    read = as_cloud_init_reads(text, tmp_path)
    assert (read["user"], read["config"]["fqdn"]) == (user, "büro")
    assert ("theirs" in read["config"]["ssh_authorized_keys"]) == ("theirs" in text)


def test_a_user_that_ssh_could_not_name_is_refused():
    with pytest.raises(Fatal, match="no user name"):
        first_boot([KEY], f"{CONFIG}user:\n  name:\N{NO-BREAK SPACE}admin".encode(), "file")


PACKED = base64.b64encode(gzip.compress(SCRIPT.replace("\n", "\r\n").encode())).decode()


@pytest.mark.parametrize(
    ("text", "kind", "content"),
    [
        (SCRIPT.replace("\n", "\r"), "x-shellscript", SCRIPT),
        ("#cloud-boothook\necho ü\n", "cloud-boothook", "#cloud-boothook\necho ü\n"),
        ("#part-handler\npass\n", "part-handler", "#part-handler\npass\n"),
        (
            mime(("Content-Type: text/x-shellscript-per-boot", SCRIPT)),
            "x-shellscript-per-boot",
            SCRIPT,
        ),
        (
            mime(("Content-Type: application/gzip\nContent-Transfer-Encoding: base64", PACKED)),
            "x-shellscript",
            SCRIPT,
        ),
    ],
    ids=range(5),
)
def test_each_other_form_arrives_whole(text, kind, content, tmp_path):
    assert as_cloud_init_reads(text, tmp_path)["others"] == {f"text/{kind}": content}


def test_a_key_that_only_ssh_agent_has_is_used(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("SSH_AUTH_SOCK", str(folder / "agent"))
    sh("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", folder / "key")
    with process("ssh-agent", "-D", "-a", folder / "agent", log=os.devnull):
        eventually((folder / "agent").exists)
        sh("ssh-add", folder / "key")
        keys = call(ssh.own_or_new_keys(None, dry_run=False))
    assert keys == (folder / "key.pub").read_text().splitlines()
    assert not (folder / ".ssh").exists()
