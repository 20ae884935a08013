"""What publishing will change, worked out before it touches anything."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.publishing import manifest, trainer_indexes
from shardmill.storage.publishing.output import Output
from shardmill.storage.publishing.ownership import holds_one_of, is_ours
from shardmill.storage.publishing.schema import FileEntry
from shardmill.storage.publishing.trainer_indexes import TRAINERS, Trainer

Contents = Mapping[str, Sequence[Blob]]


@dataclass(frozen=True)
class OutsideFiles:
    """Files that describe an output from outside it, by URL."""

    written: Mapping[str, Blob] = field(default_factory=dict)
    # Where this run writes none, though another might have.
    unwritten: Sequence[str] = ()


@dataclass(frozen=True)
class Changes:
    # The data files that get new bytes or are removed, and those of them that were there before.
    altered: Sequence[str] = ()
    replaced: Sequence[str] = ()
    trainer: Trainer | None = None
    outside: OutsideFiles = OutsideFiles()
    # The URLs of the earlier run's outside files.
    outdated_outside: Sequence[str] = ()

    def outdated_indexes(self, output: Output) -> list[str]:
        """Looked up anew each time, since a trainer may start at any moment. Names count from the output's folder."""
        altered = [(output.prefix + name).removeprefix(output.folder) for name in self.altered]
        found = trainer_indexes.derived_from(self.trainer, output.folder, altered) if self.trainer else []
        return [name for name in found if is_ours(output.folder, name, unmistakable=True)]

    def warnings(self, outdated_indexes: Sequence[str]) -> list[str]:
        warnings = [
            f"{url} does not describe this output: another run left it there, and this run does not write that file."
            for url in self.outside.unwritten
            if url not in self.outdated_outside and files.exists(url)
        ]
        altered = trainer_indexes.sources(self.trainer, self.altered) if self.trainer else []
        if self.trainer and altered and (self.replaced or outdated_indexes):
            removed = ", so the trainer's indexes beside the data were removed" if outdated_indexes else ""
            warnings.append(f"{' and '.join(altered)} changed{removed}. {self.trainer.advice}")
        return warnings


def changes_to(
    output: Output, contents: Contents, *, old_names: Collection[str], trainer: str, outside: OutsideFiles
) -> Changes:
    # After an interrupted publish, nobody knows which of the files a trainer has seen.
    interrupted = files.exists(output.prefix + manifest.JOURNAL)
    earlier = manifest.read_whole(output.prefix + manifest.NAME)
    old_entries = earlier["files"] if earlier else {}

    def is_altered(name: str) -> bool:
        if interrupted or name not in contents or name not in old_names:
            return True
        return _differs(contents[name], output.prefix + name, old_entries.get(name))

    names = sorted({*contents, *old_names} - {manifest.NAME, manifest.JOURNAL, manifest.REPORT})
    altered = [name for name, differs in zip(names, files.in_threads(is_altered, names), strict=True) if differs]
    return Changes(
        altered=altered,
        replaced=[name for name in altered if name in old_names],
        trainer=TRAINERS[trainer] if trainer else None,
        outside=outside,
        outdated_outside=_outdated_outside(output, earlier or manifest.read_whole(output.ledger), outside),
    )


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


def _outdated_outside(output: Output, earlier: manifest.Manifest | None, outside: OutsideFiles) -> list[str]:
    """Anyone may write in these folders, so only its bytes show a file to be ours."""
    folders = {os.path.dirname(url) for url in (*outside.written, *outside.unwritten)}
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
