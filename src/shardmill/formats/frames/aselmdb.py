"""ASE's LMDB database, as MACE and fairchem read it."""

import os
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from shardmill.errors import require
from shardmill.formats.frames.ase_keys import MACE_KEYS, Structure, as_stored, refuse_taken_names, structures
from shardmill.formats.frames.base import FrameFormat, TrainerData
from shardmill.frames.batch import Frames
from shardmill.options.common import Engine
from shardmill.storage.files import local_copy

# These three are the row's own calculator results. MACE's loader copies them to its default keys.
_RESULTS = ("energy", "forces", "stress")
_ROW_KEYS = MACE_KEYS | {name: name for name in _RESULTS}
# These are key-value pairs, so that `ase db` can select by them.
_SELECTABLE = ("config_type", "head")
# fairchem looks for the total charge and spin under these names.
_FAIRCHEM_KEYS = {"charge": "total_charge", "spin": "total_spin"}
_COPIES = "__copies__"
_ROWS_PER_TRANSACTION = 4096
# Address space only. The file grows with its rows.
_MAP_SIZE = 1 << 40
# LMDB lets a process have a file open only once.
_ONE_READER = threading.Lock()


class LmdbFile(FrameFormat):
    """ASE's LMDB databases, a folder per set, for MACE and fairchem. They need the `lmdb` extra.

    LMDB maps its file, so a reader copies a remote one to a temporary folder until `close`.
    """

    file_name = "{set}_lmdb/{stem}_{number}.aselmdb"
    file_kind = "aselmdb file"
    loaded_names = r"/[^./][^/]*\.(aselmdb|lmdb|db|json)"
    mace_supports = ("training", "heads")

    @classmethod
    def write(cls, path: Path, chunks: Iterable[Frames], set_size: int, engine: Engine) -> None:
        """The back end's own `write` stamps each row with the time and a random id, and searches a list of all rows."""
        from ase_db_backends.aselmdb import encode_object

        frames = (frame for chunk in chunks for frame in structures(chunk, _ROW_KEYS))
        write_rows(path, (encode_object(_row(*numbered), json_encode=True) for numbered in enumerate(frames)))

    @classmethod
    def require(cls, what: str, kept_labels: Collection[str] = ()) -> None:
        require("lmdb", f"{what} needs LMDB support.", "lmdb", "ase_db_backends")
        refuse_taken_names(kept_labels)

    @classmethod
    def trainer_settings(cls, data: TrainerData) -> dict[str, Any]:
        keys = [key for key, label in _FAIRCHEM_KEYS.items() if label in data.labels]
        return {"fairchem": {"src": data.train, "a2g_args": {"r_data_keys": keys}}}

    @classmethod
    def name_of(cls, set_name: str, number: int, shards: int) -> str:
        """Trainers sort these names as text."""
        digits = max(4, len(str(shards - 1)))
        return cls.file_name.format(set=set_name, stem=set_name, number=f"{number:0{digits}}")

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.require(self.url)
        self._copy: tuple[int, Path, ExitStack] | None = None

    def __reduce__(self) -> tuple[type["LmdbFile"], tuple[str]]:
        return type(self), (self.url,)

    def __len__(self) -> int:
        return self._length

    def close(self) -> None:
        if self._copy and self._copy[0] == os.getpid():
            self._copy[2].close()
        self._copy = None

    @cached_property
    def _length(self) -> int:
        with self._naming_damage(), reading(self._path()) as transaction:
            length: int = (_decoded(transaction, "nextid") or 1) - 1
            if transaction.stat()["entries"] < length + bool(length):
                raise ValueError("rows are missing")
        return length

    def frame(self, index: int) -> dict[str, Any]:
        with reading(self._path()) as transaction:
            if (row := _decoded(transaction, str(index + 1))) is None:
                raise ValueError("its row is missing")
        arrays = row["data"].pop("__arrays__", {})
        remove_copies(row["data"])
        info = {key: row[key] for key in _RESULTS if key in row} | row["data"] | row["key_value_pairs"]
        return as_stored(Structure(row["numbers"], row["positions"], row["cell"], row["pbc"], info, arrays), _ROW_KEYS)

    def _path(self) -> Path:
        if not self._copy or self._copy[0] != os.getpid():
            stack = ExitStack()
            self._copy = os.getpid(), stack.enter_context(local_copy(self.url)), stack
        return self._copy[1]


def write_rows(path: Path, rows: Iterable[bytes]) -> int:
    """A new database of rows that are already encoded. Returns their number."""
    import lmdb
    from ase_db_backends.aselmdb import encode_key, encode_object

    count = 0
    # Without `meminit`, the unused end of a page would hold whatever was in memory.
    with lmdb.open(str(path), map_size=_MAP_SIZE, subdir=False, lock=False, sync=False, meminit=True) as database:
        transaction = database.begin(write=True)
        for count, row in enumerate(rows, 1):
            transaction.put(encode_key(str(count)), row)
            if count % _ROWS_PER_TRANSACTION == 0:
                transaction.commit()
                transaction = database.begin(write=True)
        transaction.put(encode_key("nextid"), encode_object(count + 1, json_encode=True))
        transaction.commit()
    return count


def _row(number: int, frame: Structure) -> dict[str, Any]:
    info, arrays = dict(frame.info), dict(frame.arrays)
    results = {key: np.asarray(of.pop(key), float)[()] for of in (info, arrays) for key in _RESULTS if key in of}
    pairs = {key: info.pop(key) for key in _SELECTABLE if key in info}
    if copies := {key: info[own] for key, own in _FAIRCHEM_KEYS.items() if own in info and key not in info | arrays}:
        info |= copies | {_COPIES: list(copies)}
    return {
        "numbers": frame.numbers,
        "positions": frame.positions,
        "cell": frame.cell,
        "pbc": frame.pbc,
        **results,
        "unique_id": xxh3_128_hexdigest(frame.positions.tobytes(), seed=number),
        "ctime": 0.0,
        "mtime": 0.0,
        "user": "",
        "key_value_pairs": pairs,
        # MACE's loader takes per-atom arrays from here, and the rest of `data` for `Atoms.info`.
        "data": info | ({"__arrays__": arrays} if arrays else {}),
    }


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    """A transaction on a local file, with no lock file beside it. Damage is a ValueError."""
    import lmdb

    size = path.stat().st_size
    try:
        with _ONE_READER, lmdb.open(str(path), subdir=False, readonly=True, lock=False) as database:
            # To touch a page past the end of the file would kill the process.
            if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > size:
                raise ValueError("the file is cut short")
            with database.begin() as transaction:
                yield transaction
    except lmdb.Error as error:
        raise ValueError(str(error).removeprefix(f"{path}: ")) from None


def stored_rows(transaction: Any) -> Iterator[bytes]:
    """Every row that has not been deleted, in order and still encoded."""
    from ase_db_backends.aselmdb import encode_key

    deleted = _decoded(transaction, "deleted_ids")
    gone = set() if deleted is None else set(deleted)
    for number in range(1, _decoded(transaction, "nextid") or 1):
        if number not in gone:
            if (row := transaction.get(encode_key(str(number)))) is None:
                raise ValueError(f"the row with id {number} is missing")
            yield row


def rows_of(path: Path) -> Iterator[Any]:
    """As `AtomsRow`. The back end's own reader would end the process on a file that is cut short."""
    from ase_db_backends.aselmdb import LMDBDatabase

    with reading(path):
        pass
    with LMDBDatabase(path, use_lock_file=False, readonly=True) as database:
        yield from database.select()


def remove_copies(data: dict[str, Any]) -> None:
    for key in data.pop(_COPIES, []):
        del data[key]


def _decoded(transaction: Any, key: str) -> Any:
    from ase_db_backends.aselmdb import decode_bytestream, encode_key

    stored = transaction.get(encode_key(key))
    return None if stored is None else decode_bytestream(stored, json_decode=True)
