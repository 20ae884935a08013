"""What the tlm flow settles before its first task."""

from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from shardmill.arrange.mixing import MixingRule, mixing_rule
from shardmill.datasets.user_function import UserFunction, user_function
from shardmill.formats.indexed import dtype_for
from shardmill.formats.tokens.base import TokenFormat
from shardmill.formats.tokens.infoxlm import TRAINING_STEM, XLCO_ITEMS_PER_EXAMPLE, InfoXlm, examples_in
from shardmill.options.tlm import TlmOptions
from shardmill.ragged import offsets_of
from shardmill.readers.text.base import TextShard
from shardmill.runtime.plan import Plan
from shardmill.storage.inputs.shards import LineMap, Shard, Span
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tlm.inputs import evaluation_sets, shards_by_source
from shardmill.tlm.pairing import ItemLayout
from shardmill.tlm.pairs import PairRules
from shardmill.tlm.selection import PairForm
from shardmill.tokenization import readable_by_workers, resolved_tokenizer, special_id, unknown_id


@dataclass(frozen=True)
class TlmPlan(Plan):
    shards: list[TextShard]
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
        sources, targets = ([lines.spans(shard.inputs[side]) for shard in self.shards] for side in (0, -1))
        return sources, targets

    def spans(self, lines: LineMap) -> list[list[list[Span]]]:
        """The lines of each shard's source and target."""
        return [list(both) for both in zip(*self.lines_by_side(lines), strict=True)]


def plan_tlm(space: Workspace[TlmOptions]) -> TlmPlan:
    options = space.options
    by_source = shards_by_source(space)
    shards = list(chain(*by_source.values()))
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
        width=2 * len(shards),
        shards=shards,
        tokenizer=readable_by_workers(space, tokenizer),
        rules=PairRules(layout, unknown_id(tokenizer), options.max_ratio),
        excluded=excluded,
        filters=filters,
        function=user_function(options.filter, options.filter_version, ["source", "target"]),
        format=form,
        mixing=mixing_rule(space, tokenizer, least_items=least_pairs),
        source_shards=_shard_numbers(by_source),
        pair_form=PairForm(layout, is_xlco, directions, options.max_pos, options.max_length),
    )


def _shard_numbers(by_source: dict[str, list[TextShard]]) -> dict[str, range]:
    edges = offsets_of([len(shards) for shards in by_source.values()]).tolist()
    return {name: range(first, stop) for name, (first, stop) in zip(by_source, pairwise(edges), strict=True)}
