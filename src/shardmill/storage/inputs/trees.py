"""Telling a tree of documents, such as a repository or a saved web site, from a folder of data files."""

from collections.abc import Collection

from shardmill.storage.inputs.unpacking import suffix_of

PAGE_SUFFIXES = ("html", "htm", "xhtml")
RECORD_SUFFIXES = ("parquet", "jsonl", "ndjson", "arrow", "tmx", "xyz", "extxyz", "warc", "wet")
# None is also a usual suffix of a text with one sentence per line, as the language codes `pl`, `ml` and `cs` are.
_WHOLE_FILES = """
    md markdown mdx rst adoc tex py pyi pyx c h cc cpp cxx hpp cu cuh java kt scala go rs js jsx mjs tsx vue css scss
    php rb lua jl swift dart hs erl ex clj lisp sh bash zsh sql f90 cmake toml yaml yml proto zig
"""
_SUFFIXES = frozenset(_WHOLE_FILES.split())
# These count too when a whole folder is judged.
_ALSO_LANGUAGES = frozenset(["ts", "cs", "pl", "ml", "r", "m", "s", "asm"])
# A data set comes with a few notes and scripts, and a repository with a few data files.
_DOCUMENTS_PER_DATA_FILE = 20


def is_whole_file(name: str) -> bool:
    return suffix_of(name) in _SUFFIXES


def is_tree(names: Collection[str]) -> bool:
    """Whether each of these files is a document, whatever its suffix."""
    suffixes = list(map(suffix_of, names))
    sure = sum(suffix in _SUFFIXES or suffix in PAGE_SUFFIXES for suffix in suffixes)
    likely = sure + sum(suffix in _ALSO_LANGUAGES for suffix in suffixes)
    data_files = sum(suffix in RECORD_SUFFIXES for suffix in suffixes)
    others = sum(suffix in ("txt", "csv", "tsv", "json") for suffix in suffixes)
    if likely < 10 and (others or not sure):
        return False
    return likely > len(names) / 4 and likely > others and likely >= _DOCUMENTS_PER_DATA_FILE * data_files


def is_binary(head: bytes) -> bool:
    """By a file's first bytes. Text in UTF-16 has zeros too, but starts with a byte-order mark."""
    return (b"\0" in head or head.startswith(b"%PDF-")) and not head.startswith((b"\xff\xfe", b"\xfe\xff"))
