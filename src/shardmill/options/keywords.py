"""Each flow's options as keywords, for editors and type checkers. `make docs` generates this file.

No key is required, because a `config` file may supply it. None counts as not given.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

Location = str | PathLike[str]


class CommonKeywords(TypedDict, total=False):
    encoding: str | None
    read_held_out: bool | None
    config: Location | Sequence[Location] | None
    runner: Literal["process", "inline", "dask"] | None
    dask_address: str | None
    dask_cluster: str | None
    dask_settings: str | None
    dask_wait: int | None
    workers: int | None
    engine: Literal["auto", "reference"] | None
    shard_size: str | int | None
    cache_dir: Location | None
    strict: bool | None
    max_dropped: float | None
    overwrite: bool | None
    json: bool | None
    wait_for: Any


class TlmAndCorpusKeywords(CommonKeywords, total=False):
    output: Location | None
    on_error: Literal["fail", "skip"] | None
    filter_version: str | None
    special_tokens: Literal["auto", "text", "parse"] | None
    sample: int | None
    shuffle: bool | Literal["auto"] | None
    seed: int | None
    sources: Sequence[str] | None
    weights: Sequence[str] | None
    alpha: float | None
    total_tokens: str | None
    match: Location | None
    max_passes: int | None


class TlmKeywords(TlmAndCorpusKeywords, CommonKeywords, total=False):
    input_src: Location | Sequence[Location] | None
    input_trg: Location | Sequence[Location] | None
    input_tsv: Location | Sequence[Location] | None
    model_name: Location | None
    max_pos: int | None
    max_length: int | None
    layout: Literal["tlm", "xlco", "translation"] | None
    languages: Sequence[str] | None
    format: Literal["fairseq", "text", "parquet"] | None
    valid_fraction: float | None
    train_tokenizer: int | None
    directions: Literal["both", "forward"] | None
    legacy: bool | None
    bos_token: str | None
    eos_token: str | None
    dedup: bool | None
    max_ratio: float | None
    exclude: Location | Sequence[Location] | None
    steps: Sequence[str] | None
    filter: str | Callable[..., Any] | None
    input_pairs: Location | Sequence[Location] | None
    columns: Sequence[str] | None


class AtomsKeywords(CommonKeywords, total=False):
    train_file: Location | Sequence[Location] | None
    valid_file: Location | Sequence[Location] | None
    test_file: Location | Sequence[Location] | None
    h5_prefix: Location | None
    work_dir: Location | None
    valid_fraction: float | None
    seed: int | None
    shuffle: bool | None
    num_process: int | None
    compute_statistics: bool | None
    r_max: float | None
    E0s: Location | dict[Any, Any] | list[Any] | None
    atomic_numbers: Location | dict[Any, Any] | list[Any] | None
    config_type_weights: Location | dict[Any, Any] | list[Any] | None
    energy_key: str | None
    forces_key: str | None
    stress_key: str | None
    virials_key: str | None
    charges_key: str | None
    dipole_key: str | None
    polarizability_key: str | None
    head_key: str | None
    total_charge_key: str | None
    total_spin_key: str | None
    elec_temp_key: str | None
    magmom_key: str | None
    magforces_key: str | None
    weight_key: str | None
    keep_keys: Sequence[str] | None
    train_config: Location | None
    head_names: Sequence[str] | None
    type_map: Sequence[str] | None
    on_error: Literal["fail", "skip"] | None
    max_force: float | None
    split_by: str | None
    batch_size: int | None
    scaling: Literal["std_scaling", "rms_forces_scaling", "no_scaling"] | None
    heads: Location | dict[Any, Any] | list[Any] | None
    isolated_atom_types: Sequence[str] | None
    format: Literal["hdf5", "extxyz", "aselmdb", "nep", "deepmd"] | Sequence[Literal["hdf5", "extxyz", "aselmdb", "nep", "deepmd"]] | None
    split: Literal["blocks", "stable", "mace"] | None
    drop: Sequence[str] | None
    steps: Sequence[str] | None
    stride: int | None
    select: int | None
    select_against: Location | Sequence[Location] | None
    elements: Sequence[str] | None
    config_types: Sequence[str] | None
    energy_unit: Literal["eV", "Hartree", "Ry", "kcal/mol", "kJ/mol"] | None
    length_unit: Literal["Angstrom", "Bohr", "nm"] | None
    forces_unit: Literal["auto", "eV/Angstrom", "Hartree/Bohr", "Hartree/Angstrom", "Ry/Bohr", "kcal/mol/Angstrom", "kJ/mol/Angstrom", "kJ/mol/nm"] | None
    stress_unit: Literal["auto", "eV/Angstrom^3", "GPa", "kbar", "bar"] | None
    stress_sign: Literal["ase", "vasp"] | None
    forces_are_gradients: bool | None


class CorpusKeywords(TlmAndCorpusKeywords, CommonKeywords, total=False):
    input: Location | Sequence[Location] | None
    tokenizer: Location | None
    format: Literal["auto", "megatron", "fairseq", "jsonl", "parquet", "nanogpt", "infoxlm"] | None
    input_format: Literal["auto", "text", "paragraphs", "tsv", "csv", "jsonl", "json", "tmx", "file", "html", "warc", "parquet", "arrow"] | None
    document: Literal["auto", "line", "paragraph", "file"] | None
    extractor: Literal["accurate", "fast"] | None
    text_key: str | None
    source_keys: Sequence[str] | None
    add_special_tokens: bool | None
    append_eod: bool | Literal["auto"] | None
    eod_token: str | None
    valid_fraction: float | None
    dedup: bool | None
    steps: Sequence[str] | None
    filter: str | Callable[..., Any] | None
    exclude: Location | Sequence[Location] | None
    exclude_ngram: int | None
    exclude_key: Sequence[str] | None
    near_dedup: bool | None
    pack: Literal["none", "concat", "whole"] | None
    seq_len: int | None
    prefix: str | None
    name: str | None
    keep_empty: bool | None
    legacy: Literal["none", "megatron", "neox"] | None
    chat_key: str | None
    columns: Sequence[str] | None
    train_on: Literal["all", "last"] | None
    chat_template: Location | None
    chat_date: str | None
    preference: Literal["refuse", "chosen"] | None
    allow_unwritten: Sequence[str] | None


class AsmKeywords(CommonKeywords, total=False):
    input: Location | None
    output: Location | None
    tokenizer: Location | None
    vocab_size: int | None
    source_lang: str | None
    target_lang: str | None
    thresholdsrc: int | None
    thresholdtgt: int | None
    nwordssrc: int | None
    nwordstgt: int | None
    srcdict: Location | None
    tgtdict: Location | None
    joined_dictionary: bool | None
    only_source: bool | None
    padding_factor: int | None
    dict_only: bool | None
    keep_earlier: bool | None
    trainpref: Location | None
    validpref: Location | None
    testpref: Location | None
