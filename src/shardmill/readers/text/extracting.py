"""The base of the readers whose documents are no lines of a file: whole files, and pages.

Finding a page's text is slow, so a stage does it once, and stores each shard as JSONL with one line per row. All later
stages read that copy, whose pieces still name the user's files.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

from shardmill.errors import InputError
from shardmill.readers.text.base import SKIP, BrokenRecord, Faults, Fields, Keys, Reader, TextBatch, TextShard, piece_at
from shardmill.readers.text.records import Copy, line_of
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Piece, Shard, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.workspace import Workspace
from shardmill.tables import identity_of

# The reasons for which a sound record holds no document.
NOT_A_PAGE, NO_MAIN_TEXT = "not_a_page", "no_main_text"


class Settings(NamedTuple):
    # The value of --extractor.
    extractor: str
    # Of the file, below the folder that holds all the input.
    path: str


class ExtractFacts(TypedDict):
    # Where each piece starts in the copy, and where the last one ends.
    offsets: list[int]


class Extracting(Reader):
    """By default, a file is one record."""

    has_fields = True
    most_bytes = 256 << 20

    def fingerprint(self) -> object:
        """Without the keys, since all fields are extracted in any case."""
        return identity_of(type(self)), self.version

    def records(self, data: bytes) -> Iterator[bytes]:
        """The bytes of each row of a piece."""
        yield data

    def document(self, record: bytes, settings: Settings) -> Fields | str:
        """Its `text` and other fields, or the reason why it holds none. It may raise `BrokenRecord`."""
        raise NotImplementedError

    def cut(self, space: Workspace[Any], sources: list[Source]) -> list[Shard]:
        # Of a file that is too large, only enough is read to tell that it is.
        whole = [replace(each, stop=min(each.size, each.start + self.most_bytes + 1)) for each in sources]
        shards = cut(whole, space.options.shard_bytes, record_end=lambda source, offset: source.stop)
        return [Shard([replace(piece, rows=1) for piece in shard.pieces]) for shard in shards]

    def check_size(self, record: bytes, what: str) -> None:
        if len(record) > self.most_bytes:
            raise BrokenRecord(
                "too_large", f"the {what} is larger than the limit of {self.most_bytes >> 20} MB. {SKIP}"
            )

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        raise InputError(f"{shard.pieces[0].source.name} can be read only as the documents of `corpus`.")

    def where(self, shard: Shard, row: int) -> str:
        return _where(shard, row)


def _where(shard: Shard, row: int) -> str:
    piece, number = piece_at(shard, row)
    return f"{piece.source.name}, {shard.unit} {piece.source.lines_before + number}"


def store_documents(sink: Sink, shard: TextShard, paths: Sequence[str], extractor: str) -> ExtractFacts:
    reader, [given], offsets, row = shard.reader, shard.inputs, [0], 0
    assert isinstance(reader, Extracting)
    faults = shard.faults(given)
    with sink.part_path("jsonl") as target, target.open("wb") as stream:
        for data, path in zip(given.contents(), paths, strict=True):
            for record in reader.records(data):
                try:
                    found = reader.document(record, Settings(extractor, path)) if faults.wants(row) else None
                    entry = BrokenRecord(found, "") if isinstance(found, str) else found
                except BrokenRecord as fault:
                    faults.add(row, entry := fault)
                stream.write(b"\n" if entry is None else line_of(entry))
                row += 1
            offsets.append(stream.tell())
    return {"offsets": offsets}


def as_extracted(shard: TextShard, stored: Receipt[ExtractFacts]) -> TextShard:
    """The shard as later stages read it. A broken record that is not to be skipped has already ended the run."""
    [given], copy, offsets = shard.inputs, stored.blobs["jsonl"], stored.facts["offsets"]
    pieces = [
        Piece(
            Source(piece.source.file, copy.url, copy.size, start, stop, piece.source.lines_before),
            start,
            stop,
            rows=piece.rows,
        )
        for piece, start, stop in zip(given.pieces, offsets, offsets[1:], strict=False)
    ]
    reader = _Extracted(Keys(("text",), "--text_key", "document", with_fields=True))
    return TextShard((Shard(pieces, given.unit),), reader, skip=True, only=shard.only)


class _Extracted(Copy):
    def where(self, shard: Shard, row: int) -> str:
        return _where(shard, row)
