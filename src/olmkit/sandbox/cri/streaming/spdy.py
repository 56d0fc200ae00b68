"""The server's side of SPDY/3.1 as Kubernetes speaks it, which is without flow control."""

import asyncio
import struct
import zlib
from contextlib import suppress

from olmkit.sandbox.cri.streaming.connection import Data, Ended, Opened

_CONTROL = 0x8003_0000  # the control bit and the version
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING = 1, 2, 3, 6
_FIN = 1

# Headers are compressed with this dictionary, which the protocol fixes byte for byte.
_WORDS = (
    b"options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,"
    b"accept-ranges,age,allow,authorization,cache-control,connection,content-base,"
    b"content-encoding,content-language,content-length,content-location,content-md5,"
    b"content-range,content-type,date,etag,expect,expires,from,host,if-match,if-modified-since,"
    b"if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,"
    b"proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,"
    b"transfer-encoding,upgrade,user-agent,vary,via,warning,www-authenticate,method,get,status,"
    b"200 OK,version,HTTP/1.1,url,public,set-cookie,keep-alive,origin"
)
_DICTIONARY = b"".join(len(word).to_bytes(4) + word for word in _WORDS.split(b",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request"
    b"401 Unauthorized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented"
    b"503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 "
    b"Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,"
    b"application/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age="
    b"gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class Spdy:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._inflate = zlib.decompressobj(zdict=_DICTIONARY)
        self._deflate = zlib.compressobj(zdict=_DICTIONARY)
        self._received: list[Opened | Data | Ended] = []
        self._head = b""

    async def receive(self) -> Opened | Data | Ended | None:
        try:
            while not self._received:
                # The head is kept, so that being cancelled between the two reads loses nothing.
                self._head = self._head or await self._reader.readexactly(8)
                payload = await self._reader.readexactly(int.from_bytes(self._head[5:]))
                head, self._head = self._head, b""
                self._read_frame(int.from_bytes(head[:4]), head[4], payload)
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        return self._received.pop(0)

    def _read_frame(self, kind: int, flags: int, payload: bytes) -> None:
        stream = int.from_bytes(payload[:4])
        if kind < 1 << 31:  # a data frame starts with the number of its stream
            self._received += [Data(kind, payload)] if payload else []
            self._received += [Ended(kind)] if flags & _FIN else []
        elif kind == _CONTROL | _SYN_STREAM:
            self._received.append(Opened(stream, _headers(self._inflate.decompress(payload[10:]))))
            no_headers = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
            self._write_frame(_CONTROL | _SYN_REPLY, payload[:4] + no_headers)
        elif kind == _CONTROL | _RST_STREAM:
            self._received.append(Ended(stream, reset=True))
        elif kind == _CONTROL | _PING:
            self._write_frame(kind, payload)

    def _write_frame(self, kind: int, payload: bytes, flags: int = 0) -> None:
        if not self._writer.is_closing():
            self._writer.write(struct.pack(">II", kind, flags << 24 | len(payload)) + payload)

    async def send(self, stream: int, data: bytes) -> None:
        self._write_frame(stream, data)
        with suppress(ConnectionError):
            await self._writer.drain()

    async def end(self, stream: int) -> None:
        self._write_frame(stream, b"", _FIN)


def _headers(block: bytes) -> dict[str, str]:
    """A block has a count, and then names and values in turn, each after its length."""
    texts, at = [], 4
    while at < len(block):
        start = at + 4
        at = start + int.from_bytes(block[at:start])
        texts.append(block[start:at].decode(errors="replace"))
    return dict(zip(texts[::2], texts[1::2], strict=False))
