"""What both writers share: the keys, and text that ASE reads back as the same text."""

import json
import re
from functools import lru_cache

from shardmill.formats.ase_keys import MACE_KEYS

# ASE would move a `dipole` to its calculator, where MACE does not look.
XYZ_KEYS = MACE_KEYS | {"dipole": "REF_dipole"}


@lru_cache(maxsize=4096)
def spelt(text: str) -> str:
    """ASE takes `12`, `T` or `nan` for a number or a boolean even in quotes, but not as a JSON string."""
    from ase.io.extxyz import key_val_str_to_dict

    if text.isprintable() and not text.startswith("_JSON "):
        read = key_val_str_to_dict(f"key={quoted(text)}")["key"]
        if isinstance(read, str) and read == text:
            return quoted(text)
    return quoted(f"_JSON {json.dumps(text)}")


def quoted(text: str) -> str:
    return text if re.fullmatch(r"[\w.+/-]+", text) else '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
