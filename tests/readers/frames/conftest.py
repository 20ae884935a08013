import pytest

from helpers.inputs import expand
from shardmill.errors import InputError
from shardmill.frames.batch import Frames
from shardmill.readers.frames import xyz
from shardmill.readers.frames.keys import Keys
from shardmill.readers.frames.xyz import frame_end, reference
from shardmill.storage.inputs import shards, sources
from shardmill.storage.inputs.lines import split_lines


class Reader:
    """Reads texts as files. `twin_frames` counts the frames that the last `auto` run left to ASE."""

    def __init__(self, folder, cache):
        self.folder, self.cache, self.twin_frames = folder, cache, 0

    def sources(self, *texts):
        paths = [self.folder / f"{number}.xyz" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return [sources.open_text("utf-8", self.cache, *expand(str(path))) for path in paths]

    def run(self, opened, keys, engine, skip, size=1 << 30):
        """Frames, drops and keys, with lines counted over all shards; or the error's text."""
        parts, dropped, header_keys, column_keys, before = [], [], {}, {}, 0
        for shard in shards.cut(opened, size, frame_end):
            try:
                parsed = xyz.XyzReader(keys, skip, engine).read(shard)
            except InputError as error:
                return str(error).removeprefix(f"{self.folder}/")
            parsed.frames.headers["line"] += before
            parts.append(parsed.frames)
            dropped += [(before + row, reason) for row, reason in parsed.dropped]
            for seen in parsed.piece_keys:
                header_keys |= seen.header
                column_keys |= seen.columns
            before += len(split_lines(shard).texts)
        return Frames.concatenate(parts), dropped, list(header_keys), list(column_keys)

    def __call__(self, *texts, skip=False, sizes=(), **keys):
        """The result, after checking that both engines and all the shard sizes give it bit for bit."""
        opened, keys = self.sources(*texts), Keys(**keys)
        expected = self.run(opened, keys, "reference", skip)
        for size in (*sizes, 1 << 30):
            self.twin_frames = 0
            assert exact(self.run(opened, keys, "auto", skip, size)) == exact(expected), (size, texts[0][:2000])
        return expected

    def frames(self, *texts, **settings):
        result = self(*texts, **settings)
        assert not isinstance(result, str), result
        return result[0]


def exact(result):
    if isinstance(result, str):
        return result
    return {name: column.tobytes() for name, column in result[0].columns().items()}, result[1:]


@pytest.fixture
def read(tmp_path, cache, monkeypatch):
    reader, read_frame = Reader(tmp_path, cache), reference.read_frame

    def counted(*arguments):
        reader.twin_frames += 1
        return read_frame(*arguments)

    monkeypatch.setattr(reference, "read_frame", counted)
    monkeypatch.setattr(xyz, "TUNED_FROM_BYTES", 0)
    return reader
