import pytest

import shardmill
from helpers.support import items_of, write_lines


def test_a_word_becomes_a_special_symbol_of_fairseq_only_in_tokenized_text(tmp_path):
    write_lines(tmp_path / "in/train.asm", ["nop", "mov </s> <pad>"])
    write_lines(tmp_path / "in/train.eqn", ["a", "a </s> b"])
    job = {"input": tmp_path / "in", "output": tmp_path / "out", "runner": "inline"}
    with pytest.raises(shardmill.InputError, match=r"train\.eqn, line 2: the word </s> is one of fairseq's special"):
        shardmill.run("asm", **job)
    shardmill.run("asm", only_source=True, **job)
    assert min(items_of(tmp_path / "out/train.asm-eqn.asm")[1][:-1]) > 3
    shardmill.run("asm", tokenizer="none", **job)
    assert items_of(tmp_path / "out/train.asm-eqn.eqn")[1] == [4, 2, 5, 2]
