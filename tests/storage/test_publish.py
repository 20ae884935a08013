import errno

import pytest

from helpers.jobs import run_inline
from helpers.support import computed, items_of, snapshot, write_lines
from shardmill.errors import RunError
from shardmill.storage.publishing import assemble, publish


def test_parts_are_freed_as_they_are_copied_and_made_again_after_a_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(publish, "SMALLEST_REMOVED_EARLY", 1)
    output = tmp_path / "out"
    source = write_lines(tmp_path / "in/train.asm", ["aaaa"])
    job = {"input": source.parent, "tokenizer": "none", "only_source": True, "shard_size": "5B"}
    run_inline("asm", job, output)
    earlier = snapshot(output)
    # A shard a line, so the repeated line's part is needed twice.
    write_lines(source, ["dddd", "eeee", "dddd", "ffff"])
    copy, copied = assemble._assemble_locally, []

    def fill_the_disk(parts, staging, target, *more):
        commit = copy(parts, staging, target, *more)
        if target.endswith(".bin"):
            copied.append(len(list(output.glob(".shardmill/cache/binarize/*.bin"))))
            raise OSError(errno.ENOSPC, "No space left on device")
        return commit

    with monkeypatch.context() as patch:
        patch.setattr(assemble, "_assemble_locally", fill_the_disk)
        with pytest.raises(RunError, match="No space"):
            run_inline("asm", job, output)
    assert copied == [1]
    assert snapshot(output) == earlier
    assert computed(run_inline("asm", job, output)) == {"binarize": 2}
    assert items_of(output / "train.asm-eqn.asm") == [[4, 2], [5, 2], [4, 2], [6, 2]]
