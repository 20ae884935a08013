"""The stages of the asm flow."""

import json
from collections.abc import Sequence

import numpy as np

from shardmill.arrange.repeats import Repeats, write_keys
from shardmill.asm import assembly, symbols
from shardmill.asm.assembly import number_words
from shardmill.asm.inputs import Side
from shardmill.asm.plan import AsmPlan
from shardmill.asm.summary import PairChecks
from shardmill.asm.symbols import (
    AsmPart,
    AsmPartFacts,
    ComparedFacts,
    Dictionary,
    DictionaryFacts,
    DictionaryRule,
    SymbolFacts,
    Symbols,
    every_line,
    look_up,
    refuse_special_symbols,
    spelt_words,
    store_symbols,
    summed_counts,
)
from shardmill.formats import fairseq_dictionary
from shardmill.formats.fairseq_dictionary import EOS, SPECIALS
from shardmill.formats.indexed import dtype_for
from shardmill.formats.tokens.base import Items, item_facts
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.options.asm import AsmOptions
from shardmill.options.common import Engine
from shardmill.ragged import join
from shardmill.report.plots import Bins
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.findings import tallied
from shardmill.steps.pairs.checks import EXTREME_RATIO, exceeds_ratio, pair_hashes
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.lines import read_lines
from shardmill.storage.inputs.shards import Shard
from shardmill.tasks.alignment import find_misalignments
from shardmill.tasks.repeats import find_overlap, find_repeats
from shardmill.tasks.write import index


def train_tokenizer(run: Run, options: AsmOptions, plan: AsmPlan) -> Receipt | None:
    """In: the source side of train and valid. Out: a tokenizer.

    With --tokenizer nothing is trained: the result is the saved tokenizer, or None if the input needs none.
    """
    if options.tokenizer:
        return run.one(reuse(plan.saved)) if plan.saved else None
    shards = plan.training_shards(options.source_lang)
    if options.engine == "reference":
        return run.one(train_on_lines(shards, options.vocab_size))
    counted = run.each(count(shard) for shard in shards)
    return run.one(train(counted, options.vocab_size))


@stage(version=1)
def count(sink: Sink, shard: Shard) -> NoFacts:
    """In: a shard of assembly. Out: how often each piece occurs once the words are pre-tokenized."""
    lines, words = number_words(read_lines(shard).texts, tuned=True, cut=True)
    pieces = assembly.count_pieces(words, np.bincount(lines.values).tolist())
    sink.part("json", json.dumps(pieces).encode())
    return {}


@stage(version=1, publishes=True)
def train(sink: Sink, counted: Sequence[Receipt], vocab_size: int) -> NoFacts:
    """In: every shard's counts of pieces. Out: a trained tokenizer.json."""
    sink.part("json", assembly.train(summed_counts(counted, "json"), vocab_size).encode())
    return {}


@stage(version=1, publishes=True)
def train_on_lines(sink: Sink, shards: list[Shard], vocab_size: int) -> NoFacts:
    """In: shards of assembly. Out: a trained tokenizer.json. The reference version of `count` and `train`."""
    sink.part("json", assembly.train_on_lines(every_line(shards), vocab_size).encode())
    return {}


@stage(version=1, publishes=True)
def reuse(sink: Sink, saved: str) -> NoFacts:
    """In: the text of a saved tokenizer. Out: the same text, as a part to publish."""
    sink.part("json", saved.encode())
    return {}


def tokenize_sides(
    run: Run, options: AsmOptions, plan: AsmPlan, tokenizer: Receipt | None
) -> dict[Side, list[Symbols]]:
    """In: every side's shards. Out: their symbols. Only the source goes through the tokenizer."""
    units = {}
    for side, shards in plan.shards.items():
        of_side = tokenizer if side.suffix == options.source_lang else None
        is_plain_text = tokenizer is not None and of_side is None
        units[side] = [tokenize(shard, of_side, options.engine, is_plain_text) for shard in shards]
    return run.groups(units)


@stage(version=6, publishes=True)
def tokenize(sink: Sink, shard: Shard, tokenizer: Receipt | None, engine: Engine, is_plain_text: bool) -> SymbolFacts:
    """In: a shard. Out: its symbols, their counts and its tokenized text. With no tokenizer, each word is a symbol."""
    read = read_lines(shard)
    texts, tuned = read.texts, engine == "auto"
    lines, words = spelt_words(texts, tokenizer.text("json") if tokenizer else "", tuned)
    if tokenizer:
        sink.part("text", symbols.as_text(lines, words, tuned))
    numbered, names = symbols.as_symbols(lines, words, tuned)
    if is_plain_text:
        refuse_special_symbols(read, numbered, names)
    return store_symbols(sink, texts, numbered, names)


def build_dictionaries(run: Run, plan: AsmPlan, tokens: dict[Side, list[Symbols]]) -> dict[str, Dictionary]:
    """In: the symbols of the training sides. Out: a dictionary for each suffix that is written."""
    dictionaries = {}
    for suffix, (rule, counted_suffixes) in plan.dictionaries.items():
        training = [shard for counted in counted_suffixes for shard in tokens[Side("train", counted)]]
        dictionaries[suffix] = run.one(dictionary(training, rule))
    return dictionaries


@stage(version=1, publishes=True)
def dictionary(sink: Sink, training: list[Symbols], rule: DictionaryRule) -> DictionaryFacts:
    """In: the training shards' counts of symbols. Out: a fairseq dictionary."""
    if (entries := rule.given) is None:
        counts = summed_counts(training, "counts")
        entries = fairseq_dictionary.from_counts(counts, rule.threshold, rule.size, rule.padding_factor)
    sink.part("txt", fairseq_dictionary.encode(entries))
    return {"size": len(SPECIALS) + len(entries)}


def binarize_sides(
    run: Run, tokens: dict[Side, list[Symbols]], dictionaries: dict[str, Dictionary]
) -> dict[Side, list[AsmPart]]:
    """In: every side's symbols. Out: the parts of each side that has a dictionary."""
    written = [side for side in tokens if side.suffix in dictionaries]
    return run.groups(
        {side: [binarize(shard, dictionaries[side.suffix]) for shard in tokens[side]] for side in written}
    )


@stage(version=4, batch=4, publishes=True)
def binarize(sink: Sink, shard: Symbols, dictionary: Dictionary) -> AsmPartFacts:
    """In: a shard's symbols and their dictionary. Out: its part of the .bin file, with </s> after each line."""
    dtype = dtype_for(dictionary.facts["size"], unsigned=True)
    lines, unknown = look_up(shard, dictionary, dtype)
    items = join([lines, EOS], dtype)
    empty, lengths = tallied(np.arange(len(lines)), lines.lengths == 0), Bins.of(items.lengths).stored()
    BinaryFormat(dtype).write_part(sink, Items(items))
    return {**item_facts(items.lengths), "dtype": dtype, "unknown": unknown, "empty": empty, "lengths": lengths}


def index_sides(run: Run, parts: dict[Side, list[AsmPart]]) -> dict[Side, Receipt]:
    """In: the parts of each side. Out: its .idx file."""
    indexes = run.each(index(of_side, BinaryFormat(of_side[0].facts["dtype"])) for of_side in parts.values())
    return dict(zip(parts, indexes, strict=True))


def find_leaks(run: Run, tokens: dict[Side, list[Symbols]], source: str) -> dict[str, Repeats]:
    """In: every side's lines. Out: for each set other than train, the source lines that are also in train."""
    training = tokens.get(Side("train", source))
    return {
        side.split: find_overlap(run, originals=training, originals_name="line", shards=shards, name="line")
        for side, shards in tokens.items()
        if training and side.split != "train" and side.suffix == source
    }


def check_pairs(run: Run, options: AsmOptions, tokens: dict[Side, list[Symbols]]) -> dict[str, PairChecks]:
    """In: every side's lines. Out: for each set with two sides, what the checks of pairs have found."""
    checks = {}
    for (split, suffix), sources in tokens.items():
        if suffix == options.target_lang or not (targets := tokens.get(Side(split, options.target_lang))):
            continue
        sides = list(zip(sources, targets, strict=True))
        misaligned = find_misalignments(run, sides)
        if options.tokenizer == "none":
            compared = run.each(compare(*both) for both in sides)
            checks[split] = PairChecks(misaligned, compared, find_repeats(run, compared, "pair"))
        else:
            # Code and its equation need not be alike in length, so only a match at another line is evidence.
            checks[split] = PairChecks([stretch for stretch in misaligned if not stretch.is_unrelated], [], Repeats([]))
    return checks


@stage(version=1, batch=16)
def compare(sink: Sink, source: Symbols, target: Symbols) -> ComparedFacts:
    """In: both sides of a shard. Out: the hashes of its pairs, and the pairs whose sides are too alike or unlike."""
    lengths = np.column_stack([np.diff(side["symbols_offsets"]) for side in (source, target)])
    rows = np.flatnonzero(np.minimum(*lengths.T))
    hashes = [side["hashes"].take(rows, axis=0) for side in (source, target)]
    write_keys(sink, "pair", pair_hashes(*hashes), rows)
    return {
        "identical": tallied(rows, np.equal(*hashes).min(axis=1)),
        "ratio": tallied(rows, exceeds_ratio(lengths[rows], EXTREME_RATIO)),
    }
