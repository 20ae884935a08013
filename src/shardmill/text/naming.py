"""What a tokenizer's name stands for: a model for transformers to load, or files."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from shardmill.errors import InputError, redact
from shardmill.storage import files
from shardmill.storage.blobs import digest_of

_WEIGHT_SUFFIXES = {".bin", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".pt", ".pth", ".safetensors"}
_LARGEST_TOKENIZER_FILE = 128 << 20
_FOR_TRANSFORMERS = ("tokenizer_config.json", "config.json", "tokenizer.json")
_MAKERS_FILES = ("*.model", "*.tiktoken", "*vocab.json", "encoder.json", "*vocab.txt")
# Raise it when a file is read differently. Hub names then stay as first resolved.
_FILE_VERSION = 2
_MERGES_BESIDE = {r"vocab\.json$": "merges.txt", r"encoder\.json$": "vocab.bpe"}


@dataclass(frozen=True)
class TokenizerSource:
    """Either `pretrained`, a Hub name or a folder, or else `content`."""

    # What the frozen result is cached under.
    identity: str
    pretrained: str = ""
    content: bytes = b""
    detail: str = ""
    merges: bytes | None = None


def identify(name: str) -> TokenizerSource:
    if not name.strip():
        raise InputError(
            "The tokenizer's name is empty. Give a Hugging Face name, a folder, a tokenizer file or `bytes`."
        )
    path, detail = name, ""
    if "#" in name and not files.exists(files.absolute(name)):
        path, _, detail = name.rpartition("#")
    url = files.absolute(path)
    if files.is_local(url) and os.path.isdir(url):
        if makers_file := _makers_file_in(Path(url)):
            return _file(str(makers_file), detail)
        if detail:
            raise InputError(
                f"Tokenizer {redact(name)}: a # suffix applies to a tokenizer file, not to a model folder. "
                "Remove it, or give the file's path."
            )
        return TokenizerSource(f"folder {_folder_digest(Path(url))}", pretrained=url)
    looks_like_a_path = "://" in path or path.endswith((".json", ".model", ".txt")) or path.startswith((".", "/", "~"))
    if files.exists(url) or looks_like_a_path or detail:
        return _file(url, detail)
    return TokenizerSource(f"hub {name}", pretrained=name)


def _file(url: str, detail: str) -> TokenizerSource:
    content, merges = _read(url), None
    beside = [re.sub(pattern, name, url) for pattern, name in _MERGES_BESIDE.items() if re.search(pattern, url)]
    if detail and url.endswith(".json"):
        places = (files.absolute(detail), f"{url.rpartition('/')[0]}/{detail}")
        if found := next(filter(files.exists, places), None):
            merges, detail = _read(found), ""
    elif not detail and beside and files.exists(beside[0]):
        merges = _read(beside[0])
    identity = " ".join(
        [f"file-v{_FILE_VERSION}", digest_of(content), detail, digest_of(merges) if merges else ""]
    ).rstrip()
    return TokenizerSource(identity, content=content, detail=detail, merges=merges)


def _read(url: str) -> bytes:
    try:
        return files.read_bytes(url)
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(
            f"Tokenizer {redact(url)}: no such file or folder. "
            "Give a Hugging Face name, a local folder, or the path or URL of a tokenizer file."
        ) from None


def _makers_file_in(folder: Path) -> Path | None:
    """The one tokenizer file of a folder that transformers did not write."""
    if any((folder / name).exists() for name in _FOR_TRANSFORMERS):
        return None
    found = sorted(path for pattern in _MAKERS_FILES for path in folder.glob(pattern))
    if len(found) > 1:
        raise InputError(f"{folder} holds several tokenizers, such as {found[0].name} and {found[1].name}. Name one.")
    return found[0] if found else None


def _folder_digest(folder: Path) -> str:
    """Covers every file that could belong to the tokenizer, without reading a model's weights."""
    for path in folder.iterdir():
        files.refuse_pipe(str(path))
    digests = {
        path.name: digest_of(path.read_bytes())
        for path in sorted(folder.iterdir())
        if path.is_file() and path.suffix not in _WEIGHT_SUFFIXES and path.stat().st_size <= _LARGEST_TOKENIZER_FILE
    }
    return digest_of(json.dumps(digests).encode())
