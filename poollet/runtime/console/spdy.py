"""The frames of SPDY/3.1 that Kubernetes' remote command clients use. It does no I/O."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

MAX_FRAME = 256 << 10
MAX_HEADERS = 16 << 10
MAX_STREAMS = 8

_CONTROL = 0x8003  # the control bit, and version 3
_SYN_STREAM = 1
_SYN_REPLY = 2
_RST_STREAM = 3
_PING = 6
_GOAWAY = 7
_HEADERS = 8
_FIN = 1

# The protocol's fixed dictionary for compressing headers.
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,"
    "accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,"
    "content-language,content-length,content-location,content-md5,content-range,content-type,date,"
    "etag,expect,expires,from,host,if-match,if-modified-since,if-none-match,if-range,"
    "if-unmodified-since,last-modified,location,max-forwards,pragma,proxy-authenticate,"
    "proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    "user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,"
    "public,set-cookie,keep-alive,origin"
)
DICTIONARY = b"".join(len(w).to_bytes(4) + w.encode() for w in _WORDS.split(",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request"
    b"401 Unauthorized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented"
    b"503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 "
    b"Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,"
    b"application/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age="
    b"gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class Malformed(Exception):
    """The peer has sent what is no SPDY frame."""


class Reply(NamedTuple):
    """To be sent to the client."""

    frame: bytes


class Data(NamedTuple):
    """The content of one data frame."""

    stream_type: str
    content: bytes


class Connection:
    """The server's side. Streams are known by their `streamtype` header."""

    def __init__(self) -> None:
        self.streams: dict[int, str] = {}
        self.ended = False
        self._unread = bytearray()
        self._inflate = zlib.decompressobj(zdict=DICTIONARY)
        self._deflate = zlib.compressobj(zdict=DICTIONARY)

    def receive(self, data: bytes) -> Iterator[Reply | Data]:
        self._unread += data
        while len(self._unread) >= 8:
            first, second = struct.unpack_from(">II", self._unread)
            size = second & 0xFFFFFF
            if size > MAX_FRAME:
                raise Malformed("a frame is too large")
            if len(self._unread) < 8 + size:
                return
            body = bytes(self._unread[8 : 8 + size])
            del self._unread[: 8 + size]
            if first >> 16 == _CONTROL:
                yield from self._control(first & 0xFFFF, body)
            elif first >> 31:
                raise Malformed("it is not SPDY 3")
            elif first in self.streams:
                yield Data(self.streams[first], body)

    def send(self, stream_type: str, content: bytes, *, last: bool = False) -> bytes:
        header = (last * _FIN) << 24 | len(content)
        ids = (number for number, kind in self.streams.items() if kind == stream_type)
        return b"".join(struct.pack(">II", number, header) + content for number in ids)

    def _control(self, kind: int, body: bytes) -> Iterator[Reply]:
        if kind == _SYN_STREAM:
            number = int.from_bytes(body[:4]) & 0x7FFFFFFF
            if len(body) < 10 or number in self.streams or len(self.streams) >= MAX_STREAMS:
                raise Malformed("a stream is cut short, opened twice, or one too many")
            self.streams[number] = (
                self._headers(body[10:]).get(b"streamtype", b"").decode("latin-1")
            )
            no_headers = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
            yield Reply(_control_frame(_SYN_REPLY, number.to_bytes(4) + no_headers))
        elif kind in (_SYN_REPLY, _HEADERS):
            self._headers(body[4:])  # all header blocks are one zlib stream
        elif kind == _PING:
            yield Reply(_control_frame(_PING, body[:4]))
        elif kind in (_RST_STREAM, _GOAWAY):
            self.ended = True

    def _headers(self, compressed: bytes) -> dict[bytes, bytes]:
        try:
            block = self._inflate.decompress(compressed, MAX_HEADERS)
        except zlib.error:
            raise Malformed("headers can't be unpacked") from None
        if len(block) == MAX_HEADERS or self._inflate.eof:
            raise Malformed("headers are too large, or end their zlib stream")
        texts = []
        at = 4
        while at < len(block):
            end = at + 4 + int.from_bytes(block[at : at + 4])
            texts.append(block[at + 4 : end])
            at = end
        if at != len(block) or len(texts) != 2 * int.from_bytes(block[:4]):
            raise Malformed("headers do not add up")
        return dict(zip(texts[::2], texts[1::2], strict=True))


def _control_frame(kind: int, body: bytes) -> bytes:
    return struct.pack(">HHI", _CONTROL, kind, len(body)) + body
