"""From lines to tokenized text by the word table and the training kernel, against tokenizers on whole lines."""

import random

import numpy as np

from helpers.random_text import random_strings, scattered
from helpers.rounds import rounds
from shardmill.asm import assembly, kernels, symbols

ASSEMBLY = ["0x", "0x1f", "19", "²", "mov", "%rax", "$", "_", ",", "(", "@", "U", "@@UNK@@", "aa", "aab"]


@rounds(20)
def test_training_and_spelling_by_pieces_equal_those_by_lines(monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(kernels, "_FIRST_SLOTS", 1 << rng.randint(1, 12))
    monkeypatch.setattr(assembly, "SMALLEST_TUNED_BYTES", 0)
    lines = random_strings(rng, rng.choice([1, 5, 200]), rng.sample(ASSEMBLY, rng.randrange(len(ASSEMBLY))))
    lines = [line.replace("\n", "") for line in lines]
    training, vocab_size = lines[: rng.randint(1, len(lines))], rng.choice([1, 60, 150, 30_000])

    numbered, pieces = assembly.number_words(scattered(rng, training), tuned=True, cut=True)
    saved = assembly.train(assembly.count_pieces(pieces, np.bincount(numbered.values).tolist()), vocab_size)
    assert saved == assembly.train_on_lines(training, vocab_size)

    numbered, pieces = assembly.number_words(scattered(rng, lines), tuned=True, cut=True)
    spelt, expected = assembly.spell_pieces(saved, pieces), assembly.spell(saved, lines)
    assert symbols.as_text(numbered, spelt, tuned=True).decode().split("\n") == [*expected, ""]
    rows, names = symbols.as_symbols(numbered, spelt, tuned=True)
    assert [[names[number] for number in row] for row in rows.tolist()] == [line.split() for line in expected]
