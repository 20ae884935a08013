"""The step `url`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, RecordError, Rule, Step, step


@step(version=1)
class Url(Measure[TextBatch]):
    """Drops a document whose `url` is under a domain of the file `block`, which has one per line."""

    block: Path
    # The field that holds the URL.
    key: str = "url"

    reads_fields = True

    def settled(self, earlier: Sequence[Step]) -> list[Step]:
        if not self.block.is_file():
            raise ValueError(f"{self.block}: no such file")
        return [replace(self, block=self.block.resolve())]

    def measure(self, batch: TextBatch) -> Columns:
        blocked, found = _domains(self.block, self.block.stat().st_mtime_ns), []
        for row, url in zip(batch.rows.tolist(), batch.values_of(self.key), strict=True):
            if not isinstance(url, str):
                raise RecordError(row, f"the record has no `{self.key}`. Name its field, as in url,key=link.")
            labels = _host(url).split(".")
            found.append(next(filter(blocked.__contains__, (".".join(labels[at:]) for at in range(len(labels)))), ""))
        return {"domain": np.array(found)}

    def rules(self, columns: Columns) -> list[Rule]:
        return [Rule("block", columns["domain"], columns["domain"] != "")]


def _host(url: str) -> str:
    try:
        return (urlsplit(url if "//" in url else f"//{url}").hostname or "").strip(".")
    except ValueError:
        return ""


@lru_cache(maxsize=1)
def _domains(file: Path, _changed: int) -> frozenset[str]:
    """A hosts file, with an address before each name, will do too."""
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        names = (words[-1] for line in lines if (words := line.partition("#")[0].lower().split()))
        return frozenset(_host(name) if "/" in name else name.strip("*.") for name in names) - {""}
