"""Each flow's options as keywords, for editors and type checkers. `make docs` generates this file.

No key is required, because a `config` file may supply it. None counts as not given.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

Location = str | PathLike[str]


class CommonKeywords(TypedDict, total=False):
    encoding: str | None
    """Encoding to assume for input files that are not valid UTF-8 and have no byte-order mark."""
    read_held_out: bool | None
    """Also train on input files whose names mark them as test or validation data beside training data."""
    config: Location | Sequence[Location] | None
    """YAML files of options. Each key may be set in only one file. Flags override the files."""
    runner: Literal["process", "inline", "dask"] | None
    """Where tasks run: on a local process pool (`process`), in this process with no Prefect server (`inline`), or on
    a Dask cluster (`dask`, which needs the `dask` extra).
    """
    dask_address: str | None
    """Address of a running Dask scheduler, for `--runner dask`. By default a local cluster is started."""
    dask_cluster: str | None
    """For `--runner dask`: the cluster manager class that starts the workers, such as dask_jobqueue.SLURMCluster,
    which comes with the `dask` extra.
    """
    dask_settings: str | None
    """Keyword arguments for the --dask_cluster class, as JSON or as a mapping in a YAML file."""
    dask_wait: int | None
    """Minutes to wait while the Dask cluster has no worker. 0 means 10 minutes, except that --dask_cluster waits up
    to a day for its first worker.
    """
    workers: int | None
    """Number of worker processes. 0 means one per available core or, with --dask_cluster, as many as one cluster job
    runs.
    """
    engine: Literal["auto", "reference"] | None
    """`reference` uses only the standard libraries (tokenizers, ASE, h5py) instead of the optimized code. It is
    slower and gives the same data.
    """
    shard_size: str | int | None
    """Input bytes per shard (the unit of parallel work), such as 64MB. Larger shards need more memory per worker."""
    cache_dir: Location | None
    """Folder for cached intermediate results. By default they go in `.shardmill/` in the output."""
    strict: bool | None
    """Fail, and leave the output unchanged, if the data checks report any problem (a finding)."""
    max_dropped: float | None
    """Report a finding if more than this fraction of the records is dropped as empty or malformed."""
    overwrite: bool | None
    """Overwrite existing files with the same names as the output files, even if shardmill did not write them."""
    json: bool | None
    """Print the summary on standard output as one JSON object."""


class TlmKeywords(CommonKeywords, total=False):
    input_src: Location | Sequence[Location] | None
    """Source sentences, one per line: files, globs or folders."""
    input_trg: Location | Sequence[Location] | None
    """Target sentences, aligned with the source line by line."""
    input_tsv: Location | Sequence[Location] | None
    """Files with one tab-separated source and target per line, instead of --input_src and --input_trg."""
    output: Location | None
    """Folder for train.0.bin and train.0.idx."""
    model_name: Location | None
    """The tokenizer: a Hugging Face name, a folder or a tokenizer file."""
    max_pos: int | None
    """Truncate the source and the target to max_pos - 2 tokens each."""
    max_length: int | None
    """Maximum tokens per item, counting both sides and the special tokens. The longer side is truncated first. 0
    means no limit.
    """
    layout: Literal["tlm", "xlco"] | None
    """`tlm` joins a pair into one item. `xlco` writes its sides as two items, for InfoXLM's --xlco_data."""
    directions: Literal["both", "forward"] | None
    """`both` writes each pair twice, once with source and target swapped. `forward` writes it once, as --layout xlco
    always does.
    """
    legacy: bool | None
    """Reproduce the output of InfoXLM's script byte for byte, including its bugs."""
    bos_token: str | None
    """The token that starts an item, in place of the tokenizer's CLS."""
    eos_token: str | None
    """The token that ends each side, in place of the tokenizer's SEP."""
    dedup: bool | None
    """Drop each pair whose source and target both equal those of an earlier pair."""
    max_ratio: float | None
    """Drop a pair if its length ratio (tokens in the longer side over tokens in the shorter) exceeds this. 0 means
    no limit.
    """
    exclude: Location | Sequence[Location] | None
    """Evaluation sets, as plain text or TSV. Drop a pair if its source or its target occurs in any of them."""
    on_error: Literal["fail", "skip"] | None
    """What to do with a malformed record: stop the run (`fail`), or drop and count it (`skip`)."""
    filter: str | Callable[..., Any] | None
    """Your own `module:function`. It is called with the source and the target, and returns True to keep the pair,
    False to drop it, or two strings to replace it.
    """
    filter_version: str | None
    """Any text, such as `1`. With it, the answers of --filter are cached until you change this text. By default the
    function is called in every run.
    """
    input_pairs: Location | Sequence[Location] | None
    """TSV, CSV, JSONL, Parquet, Arrow or TMX files that hold both sides, instead of --input_src and --input_trg.
    Parquet and Arrow need the `parquet` extra.
    """
    columns: Sequence[str] | None
    """Where the source and the target are in a file of pairs: two column numbers (from 1), header names, dotted keys
    or language codes. With --sources, NAME=A,B sets them for one named input.
    """
    special_tokens: Literal["auto", "text", "parse"] | None
    """What becomes of text that spells a special token, such as <|endoftext|>: it stays `text`, or `parse` turns it
    into that token. `auto` keeps it as text, but stops the run if over 1% of the records have some.
    """
    shuffle: bool | Literal["auto"] | None
    """Shuffle the training items globally, across all files and sources. `auto` shuffles a mixture, and all data for
    InfoXLM except with --legacy.
    """
    seed: int | None
    """Random seed for shuffling and sampling."""
    sources: Sequence[str] | None
    """Named inputs to mix, as NAME=PATH, instead of the usual input options. Repeat a name to give it several paths.
    For `tlm`, PATH is SRC,TRG or one file of pairs.
    """
    weights: Sequence[str] | None
    """Each source's share of the output tokens, as NAME=WEIGHT. The weights need not add up to 1."""
    alpha: float | None
    """Instead of --weights, sample each source in proportion to its token count raised to this power. Values below 1
    upsample the smaller sources.
    """
    total_tokens: str | None
    """Number of tokens in the training set, such as 500M or 10B. Sources are subsampled or repeated to reach it. The
    default is the total of all sources.
    """
    match: Location | None
    """Another of InfoXLM's data folders. The sources are repeated until this folder has as many training examples,
    because the trainer reads no further than the end of its smallest folder.
    """
    max_passes: int | None
    """Refuse a mixture that repeats a source more often than this."""


class AtomsKeywords(CommonKeywords, total=False):
    train_file: Location | Sequence[Location] | None
    """Training structures: xyz, or anything that ASE reads."""
    valid_file: Location | Sequence[Location] | None
    """Validation structures. By default they are held out from --train_file."""
    test_file: Location | Sequence[Location] | None
    """Test structures. Each config_type becomes a separate test set."""
    h5_prefix: Location | None
    """Prefix of the output paths: out/ gives out/train/, and out_ gives out_train/."""
    work_dir: Location | None
    """Folder for valid_indices_SEED.txt, the list of held-out frames, if not the output."""
    valid_fraction: float | None
    """Fraction of the training frames held out for validation."""
    seed: int | None
    """Seed of the split and the shuffle."""
    shuffle: bool | None
    """Shuffle the training and validation frames. Off by default with --train_config."""
    num_process: int | None
    """Number of output shards per set, and the default for --workers. 0 sizes the shards by --shard_size."""
    compute_statistics: bool | None
    """Write statistics.json, with the E0s, neighbour count and scaling."""
    r_max: float | None
    """Cutoff for counting neighbours, in ångströms."""
    E0s: Location | dict[Any, Any] | list[Any] | None
    """Energies of isolated atoms: average, a dict such as {1: -13.6}, or a .json file."""
    atomic_numbers: Location | dict[Any, Any] | list[Any] | None
    """Atomic numbers of the model, such as [1, 8]. By default, those in the training and validation sets."""
    config_type_weights: Location | dict[Any, Any] | list[Any] | None
    """Weight of each config_type, as a dict."""
    energy_key: str | None
    """Header key of the energy."""
    forces_key: str | None
    """Column of the forces."""
    stress_key: str | None
    """Header key of the stress."""
    virials_key: str | None
    """Header key of the virials."""
    charges_key: str | None
    """Column of the charges."""
    dipole_key: str | None
    """Header key of the dipole."""
    polarizability_key: str | None
    """Header key of the polarizability."""
    head_key: str | None
    """Header key of the head."""
    total_charge_key: str | None
    """Header key of the total charge."""
    total_spin_key: str | None
    """Header key of the spin multiplicity."""
    elec_temp_key: str | None
    """Header key of the electronic temperature."""
    magmom_key: str | None
    """Column of the magnetic moments, three values per atom."""
    magforces_key: str | None
    """Column of the magnetic forces, three values per atom."""
    weight_key: str | None
    """Header key of the frame's weight."""
    keep_keys: Sequence[str] | None
    """Further header keys and columns to store. Give each as KEY, or as NAME=KEY to store it as NAME."""
    train_config: Location | None
    """Your YAML file for mace_run_train. Prepare the data that it names, and write a train.yaml that uses it."""
    head_names: Sequence[str] | None
    """The heads that the frames name under --head_key. Each gets its own files, split, E0s and statistics."""
    type_map: Sequence[str] | None
    """The element of each atom type in LAMMPS dumps, in order, such as Cu O."""
    on_error: Literal["fail", "skip"] | None
    """What to do with a broken frame or DFT output: `fail` stops the run, and `skip` drops and lists it."""
    max_force: float | None
    """Drop frames in which the force on any atom is above this, in eV/Å. 0 means no limit."""
    split_by: str | None
    """Keep frames with the same value of this header key together when splitting. @file groups by file."""
    batch_size: int | None
    """Has no effect. It is accepted so that mace_prepare_data commands still run."""
    scaling: Literal["std_scaling", "rms_forces_scaling", "no_scaling"] | None
    """Has no effect. It is accepted so that mace_prepare_data commands still run."""
    heads: Location | dict[Any, Any] | list[Any] | None
    """Has no effect. It is accepted so that mace_prepare_data commands still run. For heads, use --train_config or
    --head_names.
    """
    isolated_atom_types: Sequence[str] | None
    """Other config_types to treat like IsolatedAtom: their one-atom frames give the E0s."""
    format: Sequence[str] | None
    """Output formats: one or more of hdf5, extxyz and aselmdb. Each holds the same frames in the same order. With
    several heads, the default is extxyz. aselmdb needs the `lmdb` extra.
    """
    split: Literal["blocks", "stable", "mace"] | None
    """`blocks` keeps near copies out of the validation set, and each frame in its set as data is added. `stable`
    goes by each frame's structure alone. `mace` holds out the same frames as MACE.
    """
    drop: Sequence[str] | None
    """Drop the frames that these checks flag: duplicates, leaks, near_copies, overlaps, energy_outliers,
    force_outliers, stress_outliers, net_forces, unlabelled, unconverged.
    """
    stride: int | None
    """Keep every Nth frame of each file, starting with its first."""
    elements: Sequence[str] | None
    """Keep only frames whose elements are all in this list, such as H C O."""
    config_types: Sequence[str] | None
    """Keep only frames of these config_types."""
    energy_unit: Literal["eV", "Hartree", "Ry", "kcal/mol", "kJ/mol"] | None
    """Unit of the input's energies and virials. The output and --E0s are always in eV."""
    length_unit: Literal["Angstrom", "Bohr", "nm"] | None
    """Unit of the input's positions and cells. The output is in ångströms."""
    forces_unit: Literal["auto", "eV/Angstrom", "Hartree/Bohr", "Hartree/Angstrom", "Ry/Bohr", "kcal/mol/Angstrom", "kJ/mol/Angstrom", "kJ/mol/nm"] | None
    """Unit of the input's forces. `auto` means --energy_unit per --length_unit."""
    stress_unit: Literal["auto", "eV/Angstrom^3", "GPa", "kbar", "bar"] | None
    """Unit of the input's stresses. `auto` means --energy_unit per --length_unit cubed."""
    stress_sign: Literal["ase", "vasp"] | None
    """Sign of the input's stresses: compression is negative for `ase`, and positive for `vasp`."""
    forces_are_gradients: bool | None
    """The input has energy gradients in place of forces, so reverse their sign."""


class CorpusKeywords(CommonKeywords, total=False):
    input: Location | Sequence[Location] | None
    """Files, globs or folders of JSONL, Parquet, Arrow, CSV, TSV, or plain text with one document per line. Parquet
    and Arrow need the `parquet` extra.
    """
    output: Location | None
    """Folder for the tokenized data."""
    tokenizer: Location | None
    """A Hugging Face name, a folder, `bytes`, or a file: tokenizer.json, a SentencePiece .model, vocab.json,
    vocab.txt#cased, or a tiktoken file followed by the name of its splitting pattern, as in
    tokenizer.model#llama3.
    """
    format: Literal["megatron", "fairseq", "jsonl", "parquet", "nanogpt", "infoxlm"] | None
    """Output format. Use `megatron` for GPT-NeoX too, and `parquet` for transformers. `parquet` needs the `parquet`
    extra.
    """
    input_format: Literal["auto", "jsonl", "text", "csv", "tsv"] | None
    """How to read files other than Parquet and Arrow. `auto` decides by the file extension, and then by the first
    line.
    """
    text_key: str | None
    """The field or column that holds the text, as a string or a list of sentences. Write a nested field as `a.b`."""
    source_keys: Sequence[str] | None
    """With --sources, NAME=KEY sets the field to read in one source, in place of --text_key or --chat_key."""
    add_special_tokens: bool | None
    """Add the tokenizer's own special tokens around each document."""
    append_eod: bool | Literal["auto"] | None
    """End each document with exactly one end-of-document token. `auto` does so wherever a trainer joins documents:
    for `megatron`, `nanogpt` and `fairseq`, and with --pack.
    """
    eod_token: str | None
    """The end-of-document token, in place of the tokenizer's own."""
    valid_fraction: float | None
    """Fraction of the documents to hold out for validation, chosen by a hash of their text. nanoGPT needs a
    validation set, so for it 0 means 1%, or more in a small corpus.
    """
    dedup: bool | None
    """Drop exact duplicates, keeping the first copy of each document."""
    on_error: Literal["fail", "skip"] | None
    """What to do with a malformed record: stop the run (`fail`), or drop and count it (`skip`)."""
    filter: str | Callable[..., Any] | None
    """Your own `module:function`. It is called with each document's text, and returns True to keep it, False to drop
    it, or a string to replace it. With --chat_key, it gets and may replace the list of messages.
    """
    filter_version: str | None
    """Any text, such as `1`. With it, the answers of --filter are cached until you change this text. By default the
    function is called in every run.
    """
    exclude: Location | Sequence[Location] | None
    """Evaluation sets to decontaminate against. Drop each document that shares a word n-gram with any of their
    texts.
    """
    exclude_ngram: int | None
    """Length in words of the n-grams for --exclude. A shorter evaluation text matches only if all of it occurs, and
    one of under four words only a document that equals it.
    """
    exclude_key: Sequence[str] | None
    """The fields that hold the text in the --exclude files. PATH=KEY sets a field for one path of --exclude. The
    default is --text_key, or --chat_key in a file of conversations.
    """
    near_dedup: bool | None
    """Drop near duplicates, found by MinHash. The first document of each cluster is kept."""
    pack: Literal["none", "concat", "whole"] | None
    """`concat` joins the documents and cuts them into sequences of exactly --seq_len tokens. `whole` packs whole
    documents into sequences of at most --seq_len tokens.
    """
    seq_len: int | None
    """Sequence length in tokens, for --pack. For --format infoxlm it is 512 by default."""
    prefix: str | None
    """Prefix for the name of every output file, including the manifest. Outputs with different prefixes can share a
    folder.
    """
    name: str | None
    """Base name of the training files. The default is `corpus`."""
    keep_empty: bool | None
    """Keep an entry in the .idx file for each empty document, as Megatron-LM does."""
    legacy: Literal["none", "megatron", "neox"] | None
    """Tokenize as the script of Megatron-LM or GPT-NeoX does, including its bugs. With --keep_empty, also treat
    lists of sentences and empty texts as it does. `shardmill megatron` sets both.
    """
    chat_key: str | None
    """The field or column that holds a conversation, such as `messages`. Only the assistant's tokens get labels."""
    chat_template: Location | None
    """A Jinja file, in place of the tokenizer's chat template."""
    chat_date: str | None
    """The date that a chat template gets if it asks for today's, as YYYY-MM-DD."""
    preference: Literal["refuse", "chosen"] | None
    """What to do with DPO's or KTO's records: `refuse` calls them broken, and `chosen` learns the good answers."""
    allow_unwritten: Sequence[str] | None
    """What the chat template may leave out of a conversation: any of tools, reasoning, system, documents, text.
    Otherwise such a record is broken.
    """
    special_tokens: Literal["auto", "text", "parse"] | None
    """What becomes of text that spells a special token, such as <|endoftext|>: it stays `text`, or `parse` turns it
    into that token. `auto` keeps it as text, but stops the run if over 1% of the records have some.
    """
    shuffle: bool | Literal["auto"] | None
    """Shuffle the training items globally, across all files and sources. `auto` shuffles a mixture, and all data for
    InfoXLM except with --legacy.
    """
    seed: int | None
    """Random seed for shuffling and sampling."""
    sources: Sequence[str] | None
    """Named inputs to mix, as NAME=PATH, instead of the usual input options. Repeat a name to give it several paths.
    For `tlm`, PATH is SRC,TRG or one file of pairs.
    """
    weights: Sequence[str] | None
    """Each source's share of the output tokens, as NAME=WEIGHT. The weights need not add up to 1."""
    alpha: float | None
    """Instead of --weights, sample each source in proportion to its token count raised to this power. Values below 1
    upsample the smaller sources.
    """
    total_tokens: str | None
    """Number of tokens in the training set, such as 500M or 10B. Sources are subsampled or repeated to reach it. The
    default is the total of all sources.
    """
    match: Location | None
    """Another of InfoXLM's data folders. The sources are repeated until this folder has as many training examples,
    because the trainer reads no further than the end of its smallest folder.
    """
    max_passes: int | None
    """Refuse a mixture that repeats a source more often than this."""


class AsmKeywords(CommonKeywords, total=False):
    input: Location | None
    """Folder that holds the source files train.asm, valid.asm and test.asm, and their .eqn targets."""
    output: Location | None
    """Folder for the tokenizer, the dictionaries and the data."""
    tokenizer: Location | None
    """An existing asm_tokens.json to reuse, or `none` if the text is already tokenized. By default a new tokenizer
    is trained.
    """
    vocab_size: int | None
    """Maximum vocabulary size of the trained tokenizer."""
    source_lang: str | None
    """Suffix of the source files. With --only_source it may be empty."""
    target_lang: str | None
    """Suffix of the target files."""
    thresholdsrc: int | None
    """Map source words that occur fewer than this many times to <unk>."""
    thresholdtgt: int | None
    """Map target words that occur fewer than this many times to <unk>."""
    nwordssrc: int | None
    """Maximum size of the source dictionary before padding, including its four special symbols. -1 means no limit."""
    nwordstgt: int | None
    """Like --nwordssrc, for the target dictionary."""
    srcdict: Location | None
    """Use this source dictionary instead of building one."""
    tgtdict: Location | None
    """Use this target dictionary instead of building one."""
    joined_dictionary: bool | None
    """Build one dictionary for both source and target, using --thresholdsrc and --nwordssrc."""
    only_source: bool | None
    """Write the source side only."""
    padding_factor: int | None
    """Pad each dictionary's size to a multiple of this."""
    dict_only: bool | None
    """Write the dictionaries, but no .bin or .idx files."""
    keep_earlier: bool | None
    """Add to an existing output folder: keep the files from earlier runs that this run does not rewrite."""
    trainpref: Location | None
    """Path of the training files, without the language suffix."""
    validpref: Location | None
    """Like --trainpref, for validation. Several comma-separated prefixes become the sets valid, valid1 and so on."""
    testpref: Location | None
    """Like --validpref, for the test sets."""
