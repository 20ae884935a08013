"""What publishing will change, worked out before it touches anything."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.manifest import FileEntry
from shardmill.storage.publishing.output import Claim, Output, holds_one_of, is_ours
from shardmill.storage.threads import in_threads

Contents = Mapping[str, Sequence[Blob]]

_MOST_DAMAGED_BYTES = 8
_SPLIT = "(train|valid|test)"
_THREE_MAPS = r"_(doc|sample|shuffle)_idx\.npy"
_PACKING = "(_(packed|pack_until_overflow|unpacked)pi)?(_ac)?"
_CORE_FILE = rf"[0-9a-f]{{32}}-\w+(-{_SPLIT})?-(description\.txt|(document|sample|shuffle)_index\.npy)"


class Changes:
    """`outside_files` describe the output from outside it, by URL. `unwritten` are those of another run's options."""

    def __init__(
        self,
        output: Output,
        contents: Contents,
        old_names: Collection[str],
        claim: Claim,
        outside_files: Mapping[str, Blob],
        unwritten: Sequence[str],
    ) -> None:
        self.output, self.contents, self.old_names, self.outside_files = output, contents, old_names, outside_files
        self._unwritten = unwritten
        # After an interrupted publish, nobody knows which of the files a trainer has seen.
        interrupted = output.is_interrupted()
        earlier = output.manifest()
        old_entries = earlier["files"] if earlier else {}

        def is_altered(name: str) -> bool:
            if interrupted or name not in contents or name not in old_names:
                return True
            return _differs(contents[name], output.prefix + name, old_entries.get(name))

        names = sorted({*contents, *old_names} - {manifest.NAME, manifest.JOURNAL, manifest.REPORT})
        altered = list(compress(names, in_threads(is_altered, names)))
        # The data files that were there before, and get new bytes or are removed.
        self.replaced = [name for name in altered if name in old_names]
        self._indexed = [name for name in altered if claim.trainer and name.endswith(".idx")]
        self.outdated_outside = _outdated_outside(
            output, earlier or manifest.read_whole(output.ledger), [*outside_files, *unwritten]
        )

    def outdated_indexes(self) -> list[str]:
        """Looked up anew each time, since a trainer may start at any moment. Names count from the output's folder."""
        folder, stems = self.output.folder, [self.output.stem + name.removesuffix(".idx") for name in self._indexed]
        found = sorted(name for stem in stems for name in _megatron_indexes(folder, re.escape(stem)))
        return [name for name in found if is_ours(folder, name, unmistakable=True)]

    def warnings(self, outdated_indexes: Sequence[str]) -> list[str]:
        warnings = [
            f"{url} does not describe this output: another run left it there, and this run does not write that file."
            for url in self._unwritten
            if url not in self.outdated_outside and files.exists(url)
        ]
        if self._indexed and (self.replaced or outdated_indexes):
            removed = ", so the trainer's indexes beside the data were removed" if outdated_indexes else ""
            warnings.append(
                f"{' and '.join(self._indexed)} changed{removed}. "
                "If you give Megatron a --data-cache-path, clear that folder, or it will reuse the old indexes."
            )
        return warnings


def entry_of(parts: Sequence[Blob]) -> FileEntry:
    return {"size": sum(part.size for part in parts), "blocks": [block for part in parts for block in part.blocks()]}


def is_in_place(parts: Sequence[Blob], url: str) -> bool:
    """Whether these parts, which their stages have just checked, already are the published file."""
    starts = offsets_of([part.size for part in parts]).tolist()
    lined_up = all(part.url == url and part.start == start for part, start in zip(parts, starts, strict=False))
    return bool(parts) and lined_up and files.stat(url)[0] == starts[-1]


def _differs(parts: Sequence[Blob], url: str, old_entry: FileEntry | None) -> bool:
    if is_in_place(parts, url):
        return False
    entry = entry_of(parts)
    old_blocks = old_entry["blocks"] if old_entry else []
    # If two blocks have the same size but different digests, the file differs and need not be read.
    for (size, digest), (old_size, old_digest) in zip(entry["blocks"], old_blocks, strict=False):
        if size != old_size:
            break
        if digest != old_digest:
            return True
    return not holds_one_of(url, [entry])


def _outdated_outside(output: Output, earlier: manifest.Manifest | None, urls: Sequence[str]) -> list[str]:
    """Anyone may write in these folders, so only its bytes show a file to be ours."""
    folders = {os.path.dirname(url) for url in urls}
    published = earlier.get("outside_files", {}) if earlier else {}
    interrupted = manifest.outside_files_in_journal(output.prefix + manifest.JOURNAL)
    return sorted(
        {
            url
            for folder in folders
            for name, entry in (*published.items(), *interrupted.items())
            if "/" not in name and holds_one_of(url := f"{folder}/{name}", [entry])
        }
    )


def replaced_by_others(output: Output, contents: Contents) -> set[str]:
    """The files that have a name from our manifest, but that someone has replaced or edited since.

    A damaged copy of the file that is about to be published is not among them, so a rerun still repairs it.
    """
    earlier = output.manifest()
    # After an interrupted publish, the files may be those of several runs.
    if not earlier or output.is_interrupted():
        return set()

    def is_replaced(name: str, entry: FileEntry) -> bool:
        url, parts = output.prefix + name, list(contents.get(name, []))
        if files.kind_of(url) != "file" or is_in_place(parts, url) or _is_older_than_manifest(output, url):
            return False
        # No two reports are the same, so there is nothing to compare a damaged one with.
        if name == manifest.REPORT:
            return files.stat(url)[0] not in (0, entry["size"])
        return bool(manifest.damage(url, entry)) and not _is_damaged_copy(url, parts)

    # A large file's blocks are already read side by side.
    entries = earlier["files"]
    threads = files.threads_for(output.prefix) if all(len(entry["blocks"]) <= 1 for entry in entries.values()) else 1
    return set(compress(entries, files.in_threads(lambda name: is_replaced(name, entries[name]), entries, threads)))


def _is_older_than_manifest(output: Output, url: str) -> bool:
    """Saves downloading an earlier output. On a disk, a file that is moved into place keeps its old time."""
    if not files.is_s3(url):
        return False
    filesystem, path = files.locate(url)
    return bool(filesystem.modified(path) < filesystem.modified(files.locate(output.prefix + manifest.NAME)[1]))


def _is_damaged_copy(url: str, parts: list[Blob]) -> bool:
    """Whether the file holds next to nothing that the parts lack: it is cut short, zeroed, or a few bytes are wrong."""
    size, offset = files.stat(url)[0], 0
    allowed = min(_MOST_DAMAGED_BYTES, 1 + size // 100)
    for block in (block for part in parts for block in part.stream()):
        found = np.frombuffer(files.read_range(url, offset, min(size, offset + len(block))), np.uint8)
        allowed -= int(np.count_nonzero(found[found != np.frombuffer(block, np.uint8)[: len(found)]]))
        offset += len(found)
        if allowed < 0 or offset == size:
            break
    return size - offset <= allowed


def _megatron_indexes(folder: str, data_set: str) -> Iterator[str]:
    """What Megatron has derived from the data set whose name matches, and stored beside it.

    It finds such an index again by the data set's path, and never looks whether the data has changed.
    fairseq and MACE store nothing beside the data.
    """
    # megatron-core
    yield from _paths_matching(folder, data_set, "cache", r"\w+_indices", _CORE_FILE)
    # GPT-NeoX and earlier Megatron-LM for GPT, and earlier Megatron-LM for BERT and T5
    for_gpt = rf"_(\d+|None)ns_\d+sl_\d+s{_PACKING}{_THREE_MAPS}"
    for_bert = r"(_\d+ep)?(_\d+mns)?_\d+msl_\d\.\d\dssp_\d+s\.npy"
    yield from _paths_matching(folder, rf"{data_set}_{_SPLIT}(_\d+)?_indexmap({for_gpt}|{for_bert})")
    # Megatron-LM of 2023, and Megatron-DeepSpeed. Data sets share this folder, and a .dsc file says whose an index is.
    for name in _paths_matching(folder, "index-cache", rf"[0-9a-f]{{32}}({_THREE_MAPS}|\.dsc)"):
        description = folder + re.sub(f"{_THREE_MAPS}$", ".dsc", name)
        text = files.read_bytes(description).decode(errors="replace") if files.exists(description) else ""
        if re.search(rf"(?m)^Data prefix (.*/)?{data_set}$", text):
            yield name


def _paths_matching(folder: str, pattern: str, *below: str) -> Iterator[str]:
    """Each pattern is for one step of the path."""
    filesystem, path = files.locate(folder)
    try:
        listed = filesystem.ls(path, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return
    for name in filter(re.compile(pattern).fullmatch, (each.rstrip("/").rpartition("/")[2] for each in listed)):
        yield from (f"{name}/{rest}" for rest in _paths_matching(f"{folder}{name}/", *below)) if below else [name]
