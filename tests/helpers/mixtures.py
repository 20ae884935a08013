"""A small job that is mixed, shuffled and packed. With the `bytes` tokenizer, an item spells its own text."""

import random

from helpers.support import write_lines

PACKED = {"pack": "whole", "seq_len": 64}


def documents_of(name, count):
    rng = random.Random(name)
    return [f"{name}{number}." + name * rng.randrange(30) for number in range(count)]


TEXTS = {"a": documents_of("a", 300), "b": documents_of("b", 40)}


def mixed_job(folder):
    sources = {name: write_lines(folder / f"{name}.txt", lines) for name, lines in TEXTS.items()}
    return {"sources": sources, "weights": {"a": 2, "b": 1}, "shuffle": True, "tokenizer": "bytes", "shard_size": "3kB"}


def named(mapping):
    return [f"{name}={value}" for name, value in mapping.items()]
