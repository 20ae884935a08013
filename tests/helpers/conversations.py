"""Conversations to test with, and what a trainer would learn from their labels."""

import json
import random
from itertools import groupby

from helpers.support import ROOT, sentences, write_lines

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = ROOT / "tests/corpus/chat/templates"


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def random_chats(count, seed=0):
    """Some answers repeat the question or look like a header, which would mislead a search for their text."""
    rng, chats = random.Random(seed), []
    pool = [*sentences(200, seed), "assistant", "user", "中文 😀 é", "a\n\nb", "model\nyes"]
    for number in range(count):
        texts = [f"Question {number}"]
        for _ in range(2 * rng.randint(1, 3) - 1):
            texts.append(rng.choice([texts[-1], *rng.choices(pool[-5:]), *rng.choices(pool, k=4)]))
        chats.append(chat(*texts, system=rng.choice([None, "Be brief."])))
    return chats


def answers_of(messages):
    return [message["content"] for message in messages if message["role"] == "assistant"]


def write_chats(path, chats):
    return write_lines(path, [json.dumps({"messages": messages}) for messages in chats])


def learned(tokenizer, labels):
    """The text of each run of labels."""
    return [tokenizer.decode(list(run)) for is_label, run in groupby(labels, lambda label: label != -100) if is_label]
