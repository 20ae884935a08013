"""The jobs that the drills run. A new stage, format or kind of input needs a row here, with its files in `inputs`."""

from dataclasses import dataclass, field

from helpers.support import XLMR


@dataclass(frozen=True)
class Job:
    flow: str
    options: dict
    # What a user might change between two runs. Each is applied alone.
    changes: list[dict]
    # Lowered, to reach stages that only a large input needs.
    constants: dict = field(default_factory=dict)


EVERY_RUN = {
    "tlm": {"output": "run/out", "model_name": "in/words.json", "bos_token": "<s>", "eos_token": "</s>"},
    "corpus": {"output": "run/out", "tokenizer": "in/words.json", "shard_size": "4kB"},
    "asm": {"output": "run/out", "input": "in"},
    "atoms": {"h5_prefix": "run/out/", "work_dir": "run/work", "train_file": "in/train.xyz", "shard_size": "8kB"},
}
_SHARDS = {"shard_size": "2kB"}
# Without it, the answers of a function are not cached, and so are computed again after a kill.
_CACHED = {"filter_version": "1"}

_PAIRS = _SHARDS | {"input_src": "in/a.txt", "input_trg": "in/b.txt"}
_MIXED_PAIRS = _SHARDS | {"sources": ["a=in/a.txt,in/b.txt", "b=in/pairs.tsv"], "alpha": 0.5, "shuffle": True}
_DOCUMENTS = {"input": "in/documents.jsonl", "append_eod": True, "eod_token": "</s>"}
_MIXED = {"sources": ["a=in/documents.jsonl", "b=in/lines.txt.gz"], "weights": ["a=1", "b=1"], "shuffle": True}
_CHAT = {"input": "in/chats.jsonl", "chat_key": "messages", "chat_template": "in/chat.jinja"}
_STATISTICS = {"E0s": "average", "compute_statistics": True}
_MANY_RECORDS = {"shardmill.arrange.repeats.RECORDS_PER_TASK": 4}
_MANY_WINDOWS = {"shardmill.arrange.packing.WINDOW_TOKENS": 1024}

JOBS = {
    "tlm": Job("tlm", _PAIRS, [{"max_pos": 12}, {"directions": "forward"}, {"shard_size": "3kB"}]),
    "tlm filtered": Job(
        "tlm",
        _PAIRS | _CACHED | {"filter": "drill_rules:keep_pair", "exclude": "in/held.txt", "dedup": True},
        [{"max_ratio": 3}, {"dedup": False}],
        _MANY_RECORDS,
    ),
    "tlm mixed": Job("tlm", _MIXED_PAIRS, [{"seed": 1}, {"alpha": 0.2}, {"shuffle": False}]),
    "tlm for XlCo": Job("tlm", _MIXED_PAIRS | {"layout": "xlco"}, [{"seed": 1}, {"max_pos": 12}]),
    "tlm for translation": Job(
        "tlm",
        _PAIRS
        | {"layout": "translation", "languages": ["qq", "zz"], "train_tokenizer": 310, "valid_fraction": 0.2}
        | {"model_name": XLMR, "bos_token": "", "eos_token": "", "steps": ["ratio,max=4", "near_duplicates"]},
        [{"train_tokenizer": 320}, {"format": "text"}, {"valid_fraction": 0.3}],
    ),
    "tlm from records": Job(
        "tlm",
        _SHARDS | {"input_pairs": "in/pairs.csv", "columns": ["en", "de"], "on_error": "skip"},
        [{"input_pairs": f"in/pairs.{suffix}"} for suffix in ("jsonl", "parquet", "arrow", "tmx")],
    ),
    "corpus from records": Job(
        "corpus",
        {"input": "in/pairs.csv", "text_key": "en", "on_error": "skip"},
        [{"input": "in/pairs.arrow"}, {"text_key": "de"}, {"input": "in/pairs.jsonl", "text_key": "nested.en"}],
    ),
    "corpus": Job("corpus", _DOCUMENTS, [{"valid_fraction": 0.2}, {"format": "fairseq"}, {"format": "jsonl"}]),
    "corpus with empty documents": Job("corpus", _DOCUMENTS | {"keep_empty": True}, [{"name": "other"}]),
    "corpus mixed and packed": Job(
        "corpus",
        _MIXED | {"pack": "whole", "seq_len": 32},
        [{"seed": 1}, {"pack": "concat"}, {"seq_len": 48}, {"total_tokens": "3k"}],
        _MANY_WINDOWS,
    ),
    "corpus as Parquet": Job(
        "corpus",
        _DOCUMENTS | {"format": "parquet", "pack": "concat", "seq_len": 32},
        [{"shuffle": True}, {"valid_fraction": 0.2}, {"input": "in/documents.parquet"}],
        _MANY_WINDOWS,
    ),
    "corpus for nanoGPT": Job(
        "corpus", _DOCUMENTS | {"format": "nanogpt", "valid_fraction": 0.2}, [{"shuffle": True}, {"dedup": True}]
    ),
    "corpus for InfoXLM": Job(
        "corpus",
        _MIXED | {"format": "infoxlm", "seq_len": 64, "tokenizer": "in/vocab.txt#cased"},
        [{"seq_len": 48}, {"valid_fraction": 0.2}],
    ),
    "corpus filtered": Job(
        "corpus",
        _DOCUMENTS
        | _CACHED
        | {"filter": "drill_rules:keep", "exclude": "in/held.txt", "dedup": True, "near_dedup": True},
        [{"exclude_ngram": 4}, {"near_dedup": False}, {"shard_size": "3kB"}],
    ),
    "corpus from a crawl, as text": Job(
        "corpus",
        {"input": "in/crawl.warc.gz", "extractor": "fast", "tokenizer": "", "format": "parquet"}
        | {"steps": ["length,min_words=60", "pii"], "dedup": True},
        [{"format": "jsonl"}, {"steps": ["length,min_words=100"]}, {"valid_fraction": 0.3}],
    ),
    "corpus of conversations": Job(
        "corpus",
        _CHAT | {"pack": "whole", "seq_len": 48},
        [{"format": "parquet"}, {"format": "jsonl"}, {"seq_len": 64}],
    ),
    "asm": Job("asm", _SHARDS | {"vocab_size": 300}, [{"vocab_size": 280}, {"joined_dictionary": True}]),
    "asm on the reference engine": Job("asm", _SHARDS | {"engine": "reference"}, [{"only_source": True}]),
    "asm that is already tokenized": Job("asm", _SHARDS | {"tokenizer": "none"}, [{"joined_dictionary": True}]),
    "asm with a saved tokenizer": Job("asm", _SHARDS | {"tokenizer": "in/words.json"}, [{"dict_only": True}]),
    "atoms": Job("atoms", _STATISTICS, [{"seed": 1}, {"r_max": 3}, {"num_process": 2}, {"test_file": "in/test.xyz"}]),
    "atoms in groups": Job("atoms", {"split_by": "run", "max_force": 10}, [{"valid_fraction": 0.3}, {"seed": 1}]),
    "atoms cleaned": Job(
        "atoms",
        {"split": "stable", "drop": ["duplicates", "force_outliers"], "test_file": "in/test.xyz"},
        [{"drop": ["leaks", "overlaps"]}, {"stride": 2}, {"config_types": ["kind1"]}, {"split": "mace"}],
    ),
    "atoms with a step": Job(
        "atoms", {"steps": ["frame_rules:Size"]}, [{"steps": ["frame_rules:Size,min_atoms=3"]}, {"seed": 1}]
    ),
    "atoms in other units": Job(
        "atoms",
        {"energy_unit": "kcal/mol", "num_process": 1, "valid_fraction": 0.4},
        [{"seed": 1}, {"length_unit": "Bohr"}, {"forces_are_gradients": True}],
    ),
    "atoms in many files": Job("atoms", {"num_process": 20}, [{"seed": 1}, {"num_process": 18}]),
    "atoms split by file": Job(
        "atoms",
        {
            "train_file": ["in/train.xyz", "in/test.xyz"],
            "read_held_out": True,
            "split_by": "@file",
            "valid_fraction": 0.3,
        },
        [{"seed": 1}, {"stride": 2}],
    ),
    "atoms with heads": Job(
        "atoms", {"train_config": "in/heads.yaml"}, [{"seed": 1}, {"format": "aselmdb"}, {"r_max": 3}]
    ),
    "atoms selected": Job(
        "atoms",
        {"select": 12, "select_against": "in/test.xyz"},
        [{"select": 20}, {"select_against": "in/systems"}, {"valid_fraction": 0}, {"format": "extxyz"}],
    ),
    "atoms for DeePMD and NEP": Job(
        "atoms",
        {"format": ["deepmd", "nep"], "test_file": "in/test.xyz"},
        [{"format": "deepmd", "seed": 1}, {"select": 9}, {"format": "hdf5"}, {"train_file": "in/systems"}],
    ),
    "atoms as published": Job(
        "atoms",
        {"train_file": ["in/systems", "in/mptrj.json", "in/spice.hdf5", "in/ani.h5", "in/md17.npz"]},
        [{"shard_size": "3kB"}, {"train_file": "in/mptrj.json"}, {"seed": 1}, {"format": "nep"}],
    ),
    "atoms in ASE's formats": Job(
        "atoms", {"format": ["extxyz", "aselmdb"]}, [{"format": ["hdf5", "extxyz"]}, {"format": "aselmdb", "seed": 1}]
    ),
}
