"""What nanoGPT needs in order to train on an output as it is."""

import pickle
import shlex
from collections.abc import Mapping, Sequence

from shardmill.corpus.facts import Tokens
from shardmill.datasets.parts import ItemFacts
from shardmill.errors import InputError, redact
from shardmill.storage import files

META_FILE = "meta.pkl"
# It reads ids as uint16.
LARGEST_VOCABULARY = 1 << 16
# Without meta.pkl it assumes GPT-2's tokenizer, and only then can its sample.py decode text.
OWN_VOCABULARY = 50_257
# Its default. Each set must be longer.
_BLOCK_SIZE = 1024


def meta_bytes(vocab_size: int) -> bytes:
    return pickle.dumps({"vocab_size": vocab_size}, protocol=4)


def default_valid_fraction(shards: Sequence[Tokens]) -> float:
    """1%, or as much as should give a small corpus eight documents and four blocks, but never over a fifth."""
    tokens = sum(shard.blobs["tokens"].rows for shard in shards)
    documents = sum(shard.facts["kept"] for shard in shards)
    return min(0.2, max(0.01, 8 / documents, 4 * _BLOCK_SIZE / tokens))


def command_and_findings(output: str, sets: Mapping[str, ItemFacts]) -> tuple[str, list[str]]:
    name = min(sets, key=lambda name: sets[name]["tokens"])
    tokens = sets[name]["tokens"]
    if not tokens:
        raise InputError("nanoGPT needs a validation set, and no document was chosen for it. Raise --valid_fraction.")
    command = f"python train.py {shlex.quote(f'--dataset={redact(files.absolute(output))}')}"
    if tokens > _BLOCK_SIZE:
        return command, []
    finding = (
        f"{name}.bin has {tokens:,} tokens, too few for nanoGPT's usual block size of {_BLOCK_SIZE:,}, so the training "
        "command lowers it. Add more text, or change --valid_fraction."
    )
    return f"{command} --block_size={tokens - 1}", [finding]
