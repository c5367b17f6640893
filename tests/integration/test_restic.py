"""What poollet assumes of restic: of the oldest and the newest, on a folder and on radosgw."""

import asyncio
import base64
import contextlib
import http.server
import json
import os
import shutil
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.ceph.client import in_memory
from poollet.restic.process import Locked, NoRepository, Restic
from poollet.restic.repository import Repository
from poollet.runtime.backups.archive import Archive, Retention
from tests.lab.base import call, eventually, sh, unique
from tests.lab.faulty_proxy import FaultyProxy
from tests.lab.restic import VERSIONS, path_with
from tests.lab.web import serving

on_a_folder = pytest.mark.parametrize("place", ["folder"], indirect=True)
on_s3 = pytest.mark.parametrize("place", ["s3"], indirect=True)


@pytest.fixture(autouse=True, params=VERSIONS)
def _version(request, monkeypatch):
    monkeypatch.setenv("PATH", path_with(request.param))


@pytest.fixture(scope="module")
def s3(ceph):
    with ceph.serving_s3() as found:
        yield found


@pytest.fixture(params=["folder", "s3"])
def place(request, folder):
    """Where no repository is yet."""
    place = types.SimpleNamespace(folder=folder / "share", keys={"RESTIC_PASSWORD": b"secret"})
    with contextlib.ExitStack() as stack:
        if request.param == "s3":
            url, keys = request.getfixturevalue("s3")
            place.proxy = stack.enter_context(FaultyProxy(url).started())
            place.address, place.keys = (
                f"s3:{place.proxy.url}/{unique('bucket')}",
                place.keys | keys,
            )
        else:
            place.address = str(place.folder)
            place.folder.mkdir()

        def target(recorded=""):
            return extension.Target(
                repository=place.address, environment=place.keys, repository_id=recorded
            )

        place.open = lambda recorded="": Repository(folder, target(recorded))
        place.restic = lambda *words: call(Restic(folder / "by-hand", target()).run(*words)).output
        yield place


def initialized(place):
    return place.open(call(place.open().identify(may_initialize=True)))


def save(repository, data, *tags):
    with in_memory(data) as source:
        os.lseek(source, 0, os.SEEK_SET)
        words = "--stdin", "--stdin-filename=file", f"--tag={','.join(tags) or 'any'}"
        return call(repository.save(*words, stdin=source))


def test_a_repository_is_made_only_on_purpose_and_no_other_takes_its_place(place):
    with pytest.raises(NoRepository):
        call(place.open().listing())
    with pytest.raises(Transient, match="has no repository, and not the recorded"):
        call(place.open("recorded").identify(may_initialize=True))
    first = call(place.open().identify(may_initialize=True))
    assert call(place.open().identify(may_initialize=True)) == first
    with pytest.raises(Transient, match=f"has the repository {first[:10]}, and not the recorded"):
        save(place.open("recorded"), b"data")


@on_s3
def test_a_read_that_fails_leads_to_no_init(place):
    recorded = call(place.open().identify(may_initialize=True))
    place.proxy.asked.clear()
    # S3's client gives up after ten.
    place.proxy.fails = lambda _, path: "config" in path and place.proxy.failed < 10
    with contextlib.suppress(Transient):
        call(place.open().identify(may_initialize=True))
    assert place.proxy.failed == 10
    assert {method for method, _ in place.proxy.asked} <= {"GET", "HEAD"}
    assert call(place.open().identify()) == recorded


@on_a_folder
def test_a_listing_that_lacks_one_deletes_nothing(place):
    archive = Archive(initialized(place), "shop")
    tags = *archive.tags, "vm=web", "uploader=me"
    files = save(archive.repository, b"disk", *tags, "part=files", "id=a")
    manifest = save(archive.repository, b"{}", *tags, "part=manifest", "id=a", f"needs={files}")
    (file,) = place.folder.glob(f"snapshots/{manifest}*")
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    shutil.rmtree(place.folder.parent / "restic")  # its cache, which another host has not
    with pytest.raises(Transient, match=manifest[:8]):
        call(archive.forget_outdated(call(archive.parts()), Retention("web", "me")))
    file.write_bytes(whole)
    assert [each.id for each in call(archive.backups()).backups] == ["a"]


def test_a_restore_keeps_a_prune_away_and_leaves_no_lock_when_it_is_ended(place):
    repository, data = initialized(place), os.urandom(1 << 20)
    stored = save(repository, data)
    source, sink = os.pipe()

    async def begin():
        return asyncio.create_task(repository.stream(stored, "/file", sink))

    async def end():
        restore.cancel()
        await asyncio.wait([restore])

    with open(source, "rb", 0) as pipe, open(sink, "wb"):
        restore = call(begin())
        assert pipe.read(1) == data[:1]
        with pytest.raises(Locked):
            place.restic("prune")
        call(end())
    assert place.restic("list", "locks", "--no-lock") == b""
    call(repository.forget([json.loads(place.restic("snapshots", "--json"))[0]["id"]]))
    assert call(repository.listing()) == ([], "")


@on_s3
def test_a_restore_that_meets_a_prune_gets_no_word_of_that_among_its_data(place, folder):
    repository, may_prune = initialized(place), threading.Event()
    stored = save(repository, b"data")
    place.proxy.fails = lambda _, path: "prefix=index" in path and not may_prune.wait()
    with ThreadPoolExecutor() as pool, (folder / "restored").open("wb") as sink:
        pool.submit(place.restic, "prune")
        try:
            eventually(lambda: place.restic("list", "locks", "--no-lock"))
            with pytest.raises(Locked):
                call(repository.stream(stored, "/file", sink.fileno()))
        finally:
            may_prune.set()
    assert (folder / "restored").read_bytes() == b""


@on_a_folder
def test_a_share_that_is_read_only_still_restores(place):
    repository = initialized(place)
    stored = save(repository, b"data")
    sh("mount", "--bind", "--read-only", place.folder, place.folder)
    try:
        assert call(repository.read(stored, "/file")) == b"data"
    finally:
        sh("umount", place.folder)


@on_a_folder
def test_a_rest_servers_login_is_sent_and_never_told(place):
    heard = threading.Event()
    login = "Basic " + base64.b64encode(b"ann:p@ss/word").decode()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            if self.headers["Authorization"] == login:
                heard.set()
            self.send_error(403)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    place.address = f"rest:http://127.0.0.1:{server.server_port}/"
    place.keys |= {"RESTIC_REST_USERNAME": b"ann", "RESTIC_REST_PASSWORD": b"p@ss/word"}
    with serving(server), pytest.raises(Transient, match="403") as refusal:
        call(place.open().identify(may_initialize=True))
    eventually(heard.is_set)
    assert "ss/word" not in str(refusal.value).replace("%2F", "/")
