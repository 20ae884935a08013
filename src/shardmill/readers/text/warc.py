"""WARC and WET, the formats of web crawls. A row is a record that may hold a document, so requests are not counted."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import IO, Any

from shardmill.errors import InputError
from shardmill.readers.text.base import SKIP, BrokenRecord, Fields, Opened, decoded
from shardmill.readers.text.extracting import NO_MAIN_TEXT, NOT_A_PAGE, Settings
from shardmill.readers.text.pages import Html
from shardmill.storage import files
from shardmill.storage.cache import Cache, key_of
from shardmill.storage.inputs.shards import Piece, Shard, grouped
from shardmill.storage.inputs.sources import Source
from shardmill.storage.workspace import Workspace

_HEADER = re.compile(rb"WARC/\d\.\d+\r?\n(?:[^\r\n]+\r?\n)+\r?\n")
_LENGTH = re.compile(rb"^Content-Length:[ \t]*(\d{1,18})\s*$", re.IGNORECASE | re.MULTILINE)
_NO_DOCUMENT = re.compile(rb"^WARC-Type:[ \t]*(warcinfo|request|metadata|revisit)\s*$", re.IGNORECASE | re.MULTILINE)
_AFTER = re.compile(rb"[\r\n]*(?=WARC/|\Z)")
_LONGEST_HEADER = 1 << 15
_HTML = ("text/html", "application/xhtml+xml")


class Warc(Html):
    """A crawl, as WARC or WET. Each page is a document, with its `url` and `date`. Needs the `clean` extra."""

    def recognises(self, source: Source) -> bool:
        return bool(re.match(rb"WARC/\d\.\d+\r?\n", source.head()))

    def open(self, source: Source, cache: Cache) -> Opened:
        return replace(super().open(source, cache), unit="record")

    def cut(self, space: Workspace[Any], sources: list[Source]) -> list[Shard]:
        size = space.options.shard_bytes
        if not (shards := grouped(space.with_cache(partial(_pieces, size), sources), size)):
            raise InputError(f"{sources[0].name} holds no page.")
        return shards

    def records(self, data: bytes) -> Iterator[bytes]:
        # A broken record is given as no bytes.
        return (data[start:stop] if is_whole else b"" for start, stop, is_whole in _spans(io.BytesIO(data), len(data)))

    def document(self, record: bytes, settings: Settings) -> Fields | str:
        from fastwarc.warc import WarcRecord

        if not record:
            raise BrokenRecord("malformed", f"the WARC record is cut short, or its header is damaged. {SKIP}")
        try:
            parsed = WarcRecord.from_bytes(record)
            kind, charset = (parsed.headers.get("Content-Type") or "").partition(";")[0].strip().lower(), None
            if parsed.is_http:
                parsed.parse_http(auto_decode="all", quirks_mode=True)
                assert parsed.http_headers is not None
                is_found = parsed.http_headers.status_code == 200
                kind = parsed.http_content_type or parsed.headers.get("WARC-Identified-Payload-Type") or ""
                if not is_found or kind.lower() not in _HTML:
                    return NOT_A_PAGE
                charset = parsed.http_charset
            elif kind not in _HTML and (kind, parsed.headers.get("WARC-Type")) != ("text/plain", "conversion"):
                return NOT_A_PAGE
            body = parsed.reader.read(self.most_bytes + 1)
        except (OSError, ValueError) as error:
            raise BrokenRecord("malformed", f"the WARC record cannot be read ({error}). {SKIP}") from None
        self.check_size(body, "page")
        text = decoded(body) if kind == "text/plain" else self.main_text(body, charset, settings.extractor)
        url = (parsed.headers.get("WARC-Target-URI") or "").strip("<>")
        return {"text": text, "url": url, "date": parsed.headers.get("WARC-Date")} if text.strip() else NO_MAIN_TEXT


def _pieces(shard_size: int, cache: Cache, source: Source) -> list[Piece]:
    def find(_: object) -> dict[str, list[tuple[int, int]]]:
        """Where each piece ends, and how many rows lie before that."""
        ends, rows, stop = [(0, 0)], 0, 0
        with files.open_stream(source.url) as stream:
            for rows, (_, stop, _) in enumerate(_spans(stream, source.size), 1):
                if stop - ends[-1][0] >= shard_size:
                    ends.append((stop, rows))
        source.check_unchanged()
        return {"ends": ends + [(stop, rows)] * (rows > ends[-1][1])}

    ends = cache.fetch("records", key_of(Warc.version, source, shard_size), find).facts["ends"]
    return [
        Piece(replace(source, lines_before=before), start, stop, rows=rows - before)
        for (start, before), (stop, rows) in pairwise(ends)
    ]


def _spans(stream: IO[bytes], size: int) -> Iterator[tuple[int, int, bool]]:
    """Where each row starts and ends, and whether it is whole. fastwarc cannot go on after a broken record."""

    def read(at: int, count: int) -> bytes:
        stream.seek(at)
        return stream.read(count)

    start = 0
    while start < size:
        header = _HEADER.match(read(start, 2048)) or _HEADER.match(read(start, _LONGEST_HEADER))
        length = _LENGTH.search(header[0]) if header else None
        stop = start + header.end() + int(length[1]) if header and length else size + 1
        if header and stop <= size and (after := _AFTER.match(read(stop, 64))):
            stop += after.end()
            if not _NO_DOCUMENT.search(header[0]):
                yield start, stop, True
        else:
            stated_end, stop = stop, start + 1
            while (found := (block := read(stop, 1 << 16)).find(b"WARC/1.")) < 0 and len(block) > 8:
                stop += len(block) - 8
            stop = stop + found if found >= 0 else size
            # A record that ends properly is not at fault for what follows it.
            if header and stated_end + 4 < stop and read(stated_end, 4) == b"\r\n\r\n":
                stop = stated_end + 4
                if not _NO_DOCUMENT.search(header[0]):
                    yield start, stop, True
            else:
                yield start, stop, False
        start = stop
