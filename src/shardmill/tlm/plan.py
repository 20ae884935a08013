"""What the tlm flow settles before its first task."""

from dataclasses import dataclass, replace
from itertools import chain, pairwise

from shardmill.arrange.mixing import MixingRule, mixing_rule
from shardmill.formats.indexed import dtype_for
from shardmill.formats.tokens.base import TokenFormat
from shardmill.formats.tokens.infoxlm import TRAINING_STEM, XLCO_ITEMS_PER_EXAMPLE, InfoXlm, examples_in
from shardmill.options.tlm import TlmOptions
from shardmill.ragged import offsets_of
from shardmill.readers.text.base import TextShard
from shardmill.runtime.plan import Plan
from shardmill.steps.base import Step
from shardmill.steps.choosing import chosen_steps
from shardmill.steps.duplicate import Duplicate
from shardmill.steps.filtered import FilteredPairs
from shardmill.steps.pairs import PAIR_STEPS
from shardmill.steps.pairs.excluded import Excluded
from shardmill.steps.pairs.ratio import Ratio
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tlm.inputs import evaluation_sets, shards_by_source
from shardmill.tlm.items import ItemLayout, PairForm
from shardmill.tokenization import readable_by_workers, resolved_tokenizer, special_id


@dataclass(frozen=True)
class TlmPlan(Plan):
    shards: list[TextShard]
    tokenizer: FrozenTokenizer
    steps: list[Step]
    format: TokenFormat
    pair_form: PairForm
    mixing: MixingRule
    # For each source, the numbers of its shards.
    source_shards: dict[str, range]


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
    is_xlco = options.layout == "xlco"
    directions = 2 if options.directions == "both" and not is_xlco else 1
    examples = examples_in(options.match, tokenizer)
    least_pairs = examples * XLCO_ITEMS_PER_EXAMPLE // 2 if is_xlco else -(-examples // directions)
    return TlmPlan(
        claim=form.claim([TRAINING_STEM]),
        width=2 * len(shards),
        shards=shards,
        tokenizer=readable_by_workers(space, tokenizer),
        steps=_steps(space),
        format=form,
        mixing=mixing_rule(space, tokenizer, least_items=least_pairs),
        source_shards=_shard_numbers(by_source),
        pair_form=PairForm(layout, is_xlco, directions, options.max_pos, options.max_length),
    )


def _steps(space: Workspace[TlmOptions]) -> list[Step]:
    options = space.options
    of_flags: list[Step] = [Excluded(within=evaluation_sets(space))] if options.exclude else []
    of_flags += [Ratio(max=options.max_ratio)] if options.max_ratio else []
    of_flags += [Duplicate()] if options.dedup else []
    function = FilteredPairs.of(options.filter, options.filter_version)
    return [*function, *chosen_steps(PAIR_STEPS, options.steps, of_flags)]


def _shard_numbers(by_source: dict[str, list[TextShard]]) -> dict[str, range]:
    edges = offsets_of([len(shards) for shards in by_source.values()]).tolist()
    return {name: range(first, stop) for name, (first, stop) in zip(by_source, pairwise(edges), strict=True)}
