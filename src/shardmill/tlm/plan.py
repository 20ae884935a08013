"""What the tlm flow settles before its first task."""

from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from shardmill.arrange.mixing import MixingRule, mixing_rule
from shardmill.datasets.tokenizer_plan import resolved_tokenizer, special_id, unknown_id, within_reach
from shardmill.datasets.user_function import UserFunction, user_function
from shardmill.formats.indexed import dtype_for
from shardmill.formats.tokens.base import TokenFormat
from shardmill.formats.tokens.infoxlm import TRAINING_STEM, XLCO_ITEMS_PER_EXAMPLE, InfoXlm, examples_in
from shardmill.options.mixture import UNNAMED_SOURCE
from shardmill.options.tlm import TlmOptions
from shardmill.ragged import offsets_of
from shardmill.runtime.plan import Plan
from shardmill.storage.inputs.shards import LineMap, Shard, Span
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tlm.inputs import InputSide, evaluation_sets, input_sides, sides_of, sides_of_pairs
from shardmill.tlm.pairing import ItemLayout
from shardmill.tlm.pairs import PairRules
from shardmill.tlm.selection import PairForm


@dataclass(frozen=True)
class TlmPlan(Plan):
    # The source and then the target of each shard, with its column where the input is TSV.
    sides: list[InputSide]
    tokenizer: FrozenTokenizer
    rules: PairRules
    excluded: list[Shard]
    # The reasons of the filters that are on.
    filters: list[str]
    format: TokenFormat
    pair_form: PairForm
    mixing: MixingRule
    # For each source, the numbers of its shards.
    source_shards: dict[str, range] = field(default_factory=dict)
    function: UserFunction | None = None

    def lines_by_side(self, lines: LineMap) -> tuple[list[list[Span]], list[list[Span]]]:
        """The lines of every shard's source, and those of every shard's target."""
        found = [lines.spans(shard) for shard, _ in self.sides]
        return found[::2], found[1::2]

    def spans(self, lines: LineMap) -> list[list[list[Span]]]:
        """The lines of each shard's source and target."""
        return [list(both) for both in zip(*self.lines_by_side(lines), strict=True)]


def plan_tlm(space: Workspace[TlmOptions]) -> TlmPlan:
    options = space.options
    sides_by_source = _sides_by_source(space)
    sides = list(chain(*sides_by_source.values()))
    tokenizer = resolved_tokenizer(space, options.model_name)
    layout = ItemLayout(
        bos=special_id(tokenizer, flag="bos_token", token=options.bos_token, own_id=tokenizer.cls_id, role="CLS"),
        eos=special_id(tokenizer, flag="eos_token", token=options.eos_token, own_id=tokenizer.sep_id, role="SEP"),
        dtype=dtype_for(tokenizer.vocab_size, unsigned=options.legacy),
        legacy_wrapping=(tokenizer.prefix_ids, tokenizer.suffix_ids) if options.legacy else None,
    )
    form = replace(InfoXlm().for_tokenizer(tokenizer, space.warnings), dtype=layout.dtype)
    excluded = evaluation_sets(space) if options.exclude else []
    chosen = {"filtered": options.filter, "excluded": excluded, "ratio": options.max_ratio, "duplicate": options.dedup}
    filters = [reason for reason, is_on in chosen.items() if is_on]
    is_xlco = options.layout == "xlco"
    directions = 2 if options.directions == "both" and not is_xlco else 1
    examples = examples_in(options.match, tokenizer)
    least_pairs = examples * XLCO_ITEMS_PER_EXAMPLE // 2 if is_xlco else -(-examples // directions)
    return TlmPlan(
        claim=form.claim([TRAINING_STEM]),
        width=len(sides),
        sides=sides,
        tokenizer=within_reach(space, tokenizer),
        rules=PairRules(layout, unknown_id(tokenizer), options.max_ratio),
        excluded=excluded,
        filters=filters,
        function=user_function(options.filter, options.filter_version, ["source", "target"]),
        format=form,
        mixing=mixing_rule(space, tokenizer, least_items=least_pairs),
        source_shards=_shard_numbers(sides_by_source),
        pair_form=PairForm(layout, is_xlco, directions, options.max_pos, options.max_length),
    )


def _sides_by_source(space: Workspace[TlmOptions]) -> dict[str, list[InputSide]]:
    """Each SRC,TRG is opened by itself, so that one file can be a side of several language pairs."""
    by_source: dict[str, list[InputSide]] = {}
    for name, entries in space.options.inputs_by_source.items():
        aligned = [sides_of(space, [paths[0]], [paths[1]]) for paths in entries if len(paths) == 2]
        of_pairs = [paths[0] for paths in entries if len(paths) == 1]
        paired = sides_of_pairs(space, of_pairs, space.options.columns_of(name)) if of_pairs else []
        by_source[name] = list(chain(*aligned, paired))
    return by_source or {UNNAMED_SOURCE: input_sides(space)}


def _shard_numbers(sides_by_source: dict[str, list[InputSide]]) -> dict[str, range]:
    edges = offsets_of([len(sides) // 2 for sides in sides_by_source.values()]).tolist()
    return {name: range(first, stop) for name, (first, stop) in zip(sides_by_source, pairwise(edges), strict=True)}
