"""With --keep_earlier, a run adds to its folder: a test set, say, or another language pair."""

from collections.abc import Mapping, Sequence

from shardmill.errors import InputError
from shardmill.formats.fairseq_dictionary import name_for
from shardmill.ragged import offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import Blob, Files
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.manifest import FileEntry
from shardmill.storage.publishing.output import Output


def earlier_files(output: Output) -> dict[str, list[Blob]]:
    """Each data file that is still there, as parts that lie in place. The ledger outlasts an interrupted publish."""
    record = manifest.read_whole(output.prefix + manifest.NAME) or manifest.read_whole(output.ledger)
    entries = record["files"] if record and record["flow"] == "asm" else {}
    names = sorted((entries.keys() & output.recorded().keys()) - {manifest.REPORT})
    return {
        name: _as_parts(output.prefix + name, entries[name]) for name in names if files.exists(output.prefix + name)
    }


def with_earlier(written: Files, earlier: Mapping[str, list[Blob]]) -> Files:
    """This run's files and the earlier ones. Refuses to keep a .bin file whose dictionary would change."""
    kept = {name: parts for name, parts in earlier.items() if name not in written}
    for name, parts in kept.items():
        if parts and files.stat(parts[0].url)[0] != sum(part.size for part in parts):
            raise InputError(f"{parts[0].url} has been changed since an earlier run wrote it. Move it away.")
        dictionary = name_for(name.removesuffix(".bin"))
        is_rewritten = name.endswith(".bin") and dictionary in written.keys() & earlier.keys()
        if is_rewritten and _digests(written[dictionary]) != _digests(earlier[dictionary]):
            raise InputError(
                f"This run would change {dictionary}, which {name} from an earlier run depends on. Give the earlier "
                "dictionary as --srcdict or --tgtdict, include that set in this run, or choose another output folder."
            )
    return {**kept, **written}


def _as_parts(url: str, entry: FileEntry) -> list[Blob]:
    starts = offsets_of([size for size, _ in entry["blocks"]]).tolist()
    return [Blob(url, start, size, (digest,)) for start, (size, digest) in zip(starts, entry["blocks"], strict=False)]


def _digests(parts: Sequence[Blob]) -> list[str]:
    return [digest for part in parts for digest in part.digests]
