"""The atoms stages that assign frames to heads, and that write the trainer's YAML."""

from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.heads.membership import (
    Membership,
    MembershipFacts,
    UnknownHeadError,
    as_seen_by,
    of_other_heads,
    stranger_message,
)
from shardmill.atoms.heads.plan import Head, HeadsPlan
from shardmill.atoms.heads.training import Prepared, training_yaml
from shardmill.atoms.parsing import OTHER_HEADS, own_rows
from shardmill.atoms.places import Places
from shardmill.errors import InputError
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import NoFacts, Receipt, Sink


def frames_of_head(run: Run, head: Head, parsed: list[ParsedShard]) -> list[ParsedShard]:
    """In: the shards that a head reads. Out: the same, with the frames of other heads set aside."""
    if not head.name:
        return parsed
    rules = [head.membership[role] for role in head.plan.roles]
    marked = run.each(map(mark_heads, parsed, rules))
    for number, (shard, rule) in enumerate(zip(marked, rules, strict=True)):
        if stranger := shard.facts["stranger"]:
            place = Places(head.plan, parsed, run.lines()).in_shard(number, stranger["row"])
            raise UnknownHeadError(f"{place}: {stranger_message(stranger, rule)}")
    own = list(map(as_seen_by, rules, parsed, marked))
    training = slice(head.plan.training_shards)
    if any(shard.facts["others"] for shard in marked[training]) and not any(len(own_rows(s)) for s in own[training]):
        raise InputError(f"No training frame has {head.options.head_key}={head.name}. Correct or remove this head.")
    return own


@stage(version=1, batch=64)
def mark_heads(sink: Sink, parsed: ParsedShard, rule: Membership) -> MembershipFacts:
    """In: a parsed shard. Out: which of its frames belong to other heads."""
    marks, facts = of_other_heads(parsed["heads"], rule)
    sink.array(OTHER_HEADS, marks)
    return facts


def write_training_file(run: Run, plan: HeadsPlan, prepared: list[Prepared]) -> Receipt | None:
    """In: the user's --train_config and each head's results. Out: train.yaml."""
    text = training_yaml(plan, prepared)
    return run.one(write_yaml(text)) if text else None


@stage(version=1, publishes=True)
def write_yaml(sink: Sink, text: str) -> NoFacts:
    """In: the trainer's settings as YAML. Out: the same text, as a part to publish."""
    sink.part("yaml", text.encode())
    return {}
