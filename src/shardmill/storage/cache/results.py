"""The stage cache: results found by the content of their inputs, and checked before every use."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.digests import digest_of
from shardmill.storage.records import read_record, write_record

Item = TypeVar("Item")
Result = TypeVar("Result")

RECEIPT_VERSION = 1


def _fingerprint(value: Any) -> object:
    if hasattr(value, "fingerprint"):
        return value.fingerprint()
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    raise TypeError(f"a {type(value).__name__} cannot be part of a cache key")


def key_of(*ingredients: object) -> str:
    return digest_of(json.dumps([RECEIPT_VERSION, ingredients], default=_fingerprint).encode())


@dataclass(frozen=True)
class Cache:
    """Receipts name files relative to the cache or the output, so both may be moved."""

    url: str
    output_prefix: str
    # Tells apart the outputs that share a cache; empty for a cache inside its output.
    owner: str = ""
    # The stage and key of each result that was fetched through this very object.
    fetched: set[tuple[str, str]] = field(default_factory=set, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[type["Cache"], tuple[str, str, str]]:
        return Cache, (self.url, self.output_prefix, self.owner)

    def noting(self, step: Callable[["Cache", Item], Result], item: Item) -> tuple[Result, set[tuple[str, str]]]:
        """A step's result with what it fetched, which would otherwise stay in the worker that took the step."""
        fresh_cache = replace(self)
        return step(fresh_cache, item), fresh_cache.fetched

    def fetch(self, stage: str, key: str, compute: Callable[[Sink], Facts]) -> Receipt[Facts]:
        self.fetched.add((stage, key))
        if receipt := self.find(stage, key):
            return receipt
        with Sink(f"{self.url}/{stage}/{key}") as sink:
            facts = compute(sink)
        # Through JSON, so that a fresh receipt equals the one that a rerun reads.
        receipt = Receipt(stage, key, sink.finished_blobs(), json.loads(json.dumps(facts)))
        self.save(receipt)
        return receipt

    def find(self, stage: str, key: str) -> Receipt[Any] | None:
        stored = read_record(self._receipt_url(stage, key), key=key)
        if stored is None:
            return None
        blobs = {name: self._blob_from(entry) for name, entry in stored["blobs"].items()}
        if not all(blob.is_intact() for blob in blobs.values()):
            return None
        return Receipt(stage, key, blobs, stored["facts"], cached=True)

    def save(self, receipt: Receipt) -> None:
        blobs = {name: self._entry_for(blob) for name, blob in receipt.blobs.items()}
        url = self._receipt_url(receipt.stage, receipt.key)
        write_record(url, {"blobs": blobs, "facts": receipt.facts}, key=receipt.key)

    def remove(self, receipt: Receipt) -> None:
        for url in (self._receipt_url(receipt.stage, receipt.key), *{blob.url for blob in receipt.blobs.values()}):
            files.remove(url)

    def holds(self, url: str) -> bool:
        return url.startswith(f"{self.url}/")

    def _receipt_url(self, stage: str, key: str) -> str:
        return f"{self.url}/{stage}/{key}.receipt"

    def _entry_for(self, blob: Blob) -> dict[str, Any]:
        published = not self.holds(blob.url)
        name = blob.url.removeprefix(self.output_prefix if published else f"{self.url}/")
        return asdict(blob) | {"url": name, "published": published}

    def _blob_from(self, entry: dict[str, Any]) -> Blob:
        root = self.output_prefix if entry["published"] else f"{self.url}/"
        return Blob(
            url=root + entry["url"],
            start=entry["start"],
            size=entry["size"],
            digests=tuple(entry["digests"]),
            dtype=entry["dtype"],
            row_shape=tuple(entry["row_shape"]),
            stamp=entry["stamp"],
        )
