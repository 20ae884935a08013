"""An input file as bytes that can be read by range. Only what needs it is copied into the cache."""

import codecs
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, cast

from shardmill.errors import InputError, OutageError
from shardmill.storage import files
from shardmill.storage.blobs import digest_of_blocks, digest_of_range
from shardmill.storage.cache import Cache, NoFacts, Sink, key_of
from shardmill.storage.inputs import unpacking
from shardmill.storage.inputs.finding import InputFile
from shardmill.storage.urls import has_version, is_web, stamp_from

MAX_LINE_BYTES = 256 << 20
_PEEK = 4096
# Reading a file in place takes some ten requests, and downloading it takes one.
_LARGEST_DOWNLOAD = 32 << 20
_UNPACK_VERSION = 3


@dataclass(frozen=True)
class Source:
    """`url` holds the content of `file` in `size` bytes.

    As text, that is UTF-8 with LF or CRLF line ends. It begins at `start`, past any byte-order
    mark, and from `stop` on there are only blank lines.
    """

    file: InputFile
    url: str
    size: int
    start: int
    stop: int
    # The lines before `start`, where a header has been passed over.
    lines_before: int = 0

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def is_empty(self) -> bool:
        return self.start >= self.stop

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """The content from `start` on."""
        with files.open_stream(self.url) as stream:
            stream.seek(self.start)
            yield stream

    def read(self, start: int, stop: int) -> bytes:
        """Bytes that are sure to belong to the version of the file that the run planned with."""
        if is_web(self.url) and start < stop:
            # The answer names its version, which saves asking for it.
            data, etag = files.locate(self.url)[0].range_and_etag(self.url, start, stop)
            if len(data) == stop - start and stamp_from({"size": self.size, "ETag": etag}) == self.file.stamp:
                return bytes(data)
        try:
            return files.read_range(self.url, start, stop)
        finally:
            self.check_unchanged()

    def head(self) -> bytes:
        """Each test of a file's format looks at it, one after the other."""
        if not files.is_local(self.url):
            return _remote_head(self)
        if getattr(_last_head, "source", None) is not self:
            _last_head.data, _last_head.source = _head(self), self
        return cast(bytes, _last_head.data)

    def check_unchanged(self) -> None:
        """A copy in the cache was checked when it was made."""
        if self.url == self.file.url:
            self.file.check_unchanged()

    def line_number(self, offset: int) -> int:
        """The line that holds this offset. It reads all before it, so it is for error messages."""
        return 1 + sum(block.count(b"\n") for block in files.read_blocks(self.url, 0, offset))

    def line_end(self, offset: int) -> int:
        """The offset just past the line that holds `offset`."""
        return unpacking.line_end(self.read, offset, self.size)


def _head(source: Source) -> bytes:
    return source.read(source.start, min(source.start + _PEEK, source.size))


# A remote source holds its version, so this is never stale.
_remote_head = lru_cache(maxsize=256)(_head)
_last_head = threading.local()


def _is_read_in_place(file: InputFile) -> bool:
    """Later steps read by range, and remember what they learn of a remote file under its URL and stamp."""
    if is_web(file.url) and file.size <= _LARGEST_DOWNLOAD:
        return False
    return files.is_local(file.url) or (has_version(file.stamp) and files.serves_ranges(file.url))


def in_place(file: InputFile, cache: Cache) -> Source:
    """The file as it is, or a copy if it cannot be read by range."""
    return Source(file, file.url, file.size, 0, file.size) if _is_read_in_place(file) else _copied(file, cache)


def open_binary(file: InputFile, cache: Cache, line_limit: int = MAX_LINE_BYTES) -> Source:
    source = in_place(file, cache)
    if file.size < 10 and unpacking.plain_name(file.name) != file.name:
        raise InputError(f"{file.name}: the archive is empty or truncated. Download it again.")
    layers = 0
    while unpacking.is_compressed(head := source.head()):
        if (layers := layers + 1) > unpacking.MAX_LAYERS:
            raise InputError(
                f"{file.name} has more than {unpacking.MAX_LAYERS} layers of compression. Decompress it first."
            )
        unpack = partial(unpacking.decompress, source.url, file.name, head, line_limit=line_limit)
        source = converted(source, cache, "decompress", unpack)
    return source


def as_text(plain: Source, fallback_encoding: str, cache: Cache) -> Source:
    text = plain
    encoding = unpacking.encoding_of(text.url, text.size, text.name, text.head(), fallback_encoding)
    if encoding != "utf-8":
        text = converted(text, cache, encoding, partial(unpacking.transcode, text.url, text.size, text.name, encoding))
    if unpacking.ends_lines_with_cr(text.url, text.size, text.head(), MAX_LINE_BYTES + unpacking.UNCOUNTED_BYTES):
        text = converted(text, cache, "cr", partial(unpacking.cr_to_lf, text.url, text.size))
    if text.head().startswith(codecs.BOM_UTF8):
        text = replace(text, start=len(codecs.BOM_UTF8))
    if (offset := unpacking.find_long_line(text.read, text.start, text.size, MAX_LINE_BYTES)) is not None:
        raise unpacking.too_long(text.name, text.line_number(offset), MAX_LINE_BYTES)
    return replace(text, stop=_content_end(text))


def open_text(fallback_encoding: str, cache: Cache, file: InputFile) -> Source:
    return as_text(open_binary(file, cache), fallback_encoding, cache)


def check_not_empty(sources: Sequence[Source]) -> list[str]:
    """An empty file is an error, except among the members of a glob or folder, where it is a warning."""
    empty = [source for source in sources if source.is_empty]
    for source in empty:
        if source.file.named or len(empty) == len(sources):
            raise InputError(f"{source.name} is empty.")
    return [f"{len(empty)} of the input files are empty, such as {empty[0].name}."] if empty else []


def _copied(file: InputFile, cache: Cache) -> Source:
    content = _content_key(file.url, file.stamp)

    def copy(sink: Sink) -> NoFacts:
        with sink.part_path("plain") as path:
            with path.open("wb") as target:
                target.writelines(files.read_through(file.url))
            file.check_unchanged()
            is_whole = path.stat().st_size == file.size
            if not is_whole or not (has_version(file.stamp) or digest_of_range(str(path), 0, file.size) == content):
                raise OutageError(f"{file.name} was truncated or changed while it was being copied.")
        return {}

    blob = cache.fetch("unpack", key_of(_UNPACK_VERSION, "copy", content), copy).blobs["plain"]
    return Source(file, blob.url, size=blob.size, start=0, stop=blob.size)


def content_key(url: str) -> str:
    """The store's own version of the file, or else the digest of its bytes."""
    return _content_key(url, files.stat(url)[1])


def _content_key(url: str, stamp: str) -> str:
    return key_of(url, stamp) if has_version(stamp) else digest_of_blocks(files.read_through(url))


def _content_end(text: Source) -> int:
    stop, step = text.size, _PEEK
    while stop > text.start:
        start = max(text.start, stop - step)
        if content := text.read(start, stop).rstrip():
            return text.line_end(start + len(content) - 1)
        stop, step = start, files.STREAM_BLOCK
    return text.start


def converted(source: Source, cache: Cache, conversion: str, convert: Callable[[Path], None]) -> Source:
    """The file that `convert` writes for this source, cached by content."""

    def unpack(sink: Sink) -> NoFacts:
        with sink.part_path("plain") as path:
            convert(path)
            source.check_unchanged()
        return {}

    content = content_key(source.url)
    source.check_unchanged()
    blob = cache.fetch("unpack", key_of(_UNPACK_VERSION, conversion, content), unpack).blobs["plain"]
    return Source(source.file, blob.url, size=blob.size, start=0, stop=blob.size)
