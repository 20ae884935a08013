"""The workspace, in which a flow's plan finds and opens its input."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Self, TypeVar

from shardmill.errors import InputError
from shardmill.options.common import CommonOptions
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.finding import (
    Expansion,
    InputFile,
    each_once,
    expansion_of,
    held_out_beside_training,
    listed,
    missing_parts,
)
from shardmill.storage.inputs.lines import cut_aligned, index_lines
from shardmill.storage.inputs.members import is_archive, members_of
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source, check_not_empty, open_text
from shardmill.storage.inputs.trees import is_whole_file
from shardmill.storage.publishing import usage
from shardmill.storage.publishing.output import Output
from shardmill.storage.threads import Item, ParallelMap, Result, in_threads

Options = TypeVar("Options", bound=CommonOptions)


@dataclass
class Workspace(Generic[Options]):
    """Where a run reads and writes. Making one finds the input files, and writes nothing."""

    options: Options
    warnings: list[str] = field(default_factory=list)
    parallel_map: ParallelMap = in_threads
    findings: list[str] = field(default_factory=list)
    reads_evaluation_sets: bool = False

    def __post_init__(self) -> None:
        self.output = Output.at(self.options.output_prefix)
        self.cache: Cache = self.output.cache(self.options.cache_dir)
        self.inputs: dict[str, list[InputFile]] = {}
        self._ours = {self.output.prefix + name for name in self.output.recorded()}
        self._announced = False
        self._expansions: dict[str, Expansion] = {}
        for pattern in self.options.input_patterns:
            self._expand(pattern)

    def files(self, patterns: list[str], unpacks: bool = False) -> list[InputFile]:
        """Each file once, sorted by code point, so that a glob gives one order whether or not a shell expands it.

        They are to be the whole of one split, so test files beside training files stay out.
        With `unpacks`, an archive stands for its members.
        """
        expansions = [self._expand(pattern) for pattern in patterns]
        found, repeats = each_once(file for expansion in expansions for file in expansion.files)
        if archives := [file for file in found if unpacks and is_archive(file)]:
            unpacked = self.with_cache(partial(members_of, self._takes_trees), archives)
            members = {archive: each.files for archive, each in zip(archives, unpacked, strict=True)}
            found = [member for file in found for member in members.get(file, [file])]
            expansions += unpacked
        if not self.reads_evaluation_sets:
            found = self._without_held_out(found, expansions)
            self._check_series(found)
        repeats += [url for expansion in expansions for url in expansion.repeats]
        side_files = {url for expansion in expansions for url in expansion.side_files} - {file.url for file in found}
        if side_files:
            self.warnings.append(
                f"Skipped as hidden or non-data files: {listed(side_files)}. "
                "To read one, name it explicitly as an input."
            )
        if repeats:
            self.warnings.append(
                f"Read only once, although listed twice or also reached through a link: {listed(repeats)}."
            )
        return found

    def for_evaluation_sets(self) -> Self:
        """Text that is only to be excluded may come from any split, or from a part of one."""
        other = copy(self)
        other.reads_evaluation_sets = True
        return other

    @property
    def _takes_trees(self) -> bool:
        return getattr(self.options, "document", "") in ("auto", "file") and not self.reads_evaluation_sets

    def _expand(self, pattern: str) -> Expansion:
        if pattern not in self._expansions:
            expansion = expansion_of(pattern, lambda url: url in self._ours or self.cache.holds(url), self._takes_trees)
            self._expansions[pattern], self.inputs[pattern] = expansion, expansion.files
        return self._expansions[pattern]

    def _without_held_out(self, found: list[InputFile], expansions: list[Expansion]) -> list[InputFile]:
        # In a tree of source code, test_model.py beside train.py is no test data.
        data_files = [file.name for file in found if not (file.is_in_tree or is_whole_file(file.name))]
        held_out = set() if self.options.read_held_out else held_out_beside_training(data_files)
        # The user may have meant a path that holds nothing else, or a shell may have expanded a glob into it.
        of_each = ({file.name for file in expansion.files} for expansion in expansions)
        if named := [url for urls in of_each if urls <= held_out for url in urls]:
            raise InputError(
                f"The input has training files, and also test or validation files: {listed(named, most=3)}. "
                "Leave those out, or pass --read_held_out to train on them too."
            )
        if held_out:
            self.warnings.append(
                f"Left out as test or validation data: {listed(held_out)}. --read_held_out trains on them too."
            )
        return [file for file in found if file.name not in held_out]

    def _check_series(self, found: list[InputFile]) -> None:
        searched = {file.name for file in found if not file.named}
        findings = [
            f"{name} is one of {total:,} numbered files, but only {present:,} of them are in the input. "
            "Check for an unfinished download or copy. To read a subset on purpose, name each file."
            for name, present, total in missing_parts(file.name for file in found)
            if name in searched
        ]
        self.findings += [finding for finding in findings if finding not in self.findings]

    def texts(self, inputs: list[InputFile]) -> list[Source]:
        """Each file's content, decompressed and as UTF-8."""
        opened = self.with_cache(partial(open_text, self.options.encoding), inputs)
        self.warnings += check_not_empty(opened)
        return opened

    def aligned(self, left: list[Source], right: list[Source], keep_blank: bool) -> list[tuple[Shard, Shard]]:
        indexes = self.with_cache(index_lines, left + right)
        return cut_aligned(indexes[: len(left)], indexes[len(left) :], self.options.shard_bytes, keep_blank)

    def with_cache(self, step: Callable[[Cache, Item], Result], items: Sequence[Item]) -> list[Result]:
        """Opening its input is a run's first use of the cache."""
        if not self._announced:
            usage.announce_run(self.output, self.options.cache_dir)
            self._announced = True
        noted = self.parallel_map(partial(self.cache.with_fetched, step), items)
        self.cache.fetched.update(*(fetched for _, fetched in noted))
        return [result for result, _ in noted]
