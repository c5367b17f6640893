import contextlib
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poollet.runtime.console import spdy


def control(kind, body):
    return struct.pack(">HHI", 0x8003, kind, len(body)) + body


def opening(*blocks):
    deflate = zlib.compressobj(zdict=spdy.DICTIONARY)
    return b"".join(
        control(
            1,
            struct.pack(">IIH", 2 * n + 1, 0, 0)
            + deflate.compress(b)
            + deflate.flush(zlib.Z_SYNC_FLUSH),
        )
        for n, b in enumerate(blocks)
    )


STDIN = b"\0\0\0\1\0\0\0\x0astreamtype\0\0\0\5stdin"
SESSION = opening(STDIN) + control(6, b"\0\0\0\1") + struct.pack(">II", 1, 2) + b"ls"


def test_the_dictionary_is_the_protocols():
    assert zlib.adler32(spdy.DICTIONARY) == 0xE3C6A7C2


@given(st.lists(st.integers(0, len(SESSION))).map(sorted))
def test_it_does_not_matter_where_the_bytes_are_cut(cuts):
    connection = spdy.Connection()
    pieces = (SESSION[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    _, pong, typed = (item for piece in pieces for item in connection.receive(piece))
    assert (pong.frame, typed) == (control(6, b"\0\0\0\1"), ("stdin", b"ls"))


frames = st.builds(control, st.integers(0, 10), st.binary()) | st.binary().map(opening)


@given(st.lists(frames | st.binary() | st.just(SESSION)))
def test_hostile_bytes_are_at_worst_malformed(pieces):
    connection = spdy.Connection()
    with contextlib.suppress(spdy.Malformed):
        for piece in pieces:
            list(connection.receive(piece))
    assert len(connection.streams) <= spdy.MAX_STREAMS


@pytest.mark.parametrize(
    "hostile",
    [
        struct.pack(">II", 1, 0xFFFFFF),
        opening(bytes(50 << 20)),
        opening(*[STDIN] * 9),
        opening(b"\xff" * 12),
    ],
    ids=["a huge frame", "a zip bomb", "too many streams", "huge counts"],
)
def test_past_a_limit_it_refuses(hostile):
    with pytest.raises(spdy.Malformed):
        list(spdy.Connection().receive(hostile))
