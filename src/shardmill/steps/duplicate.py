"""The step `duplicate`, which --dedup adds."""

from shardmill.steps.base import Step, step


@step(version=1)
class Duplicate(Step):
    """Drops a record if an earlier one has exactly the same text.

    It needs no code of its own. Every run hashes the final texts and looks for repeats, in order to report them.
    """

    is_loss = False
