"""What is particular to the translation layout: its files, its special tokens, its vocabulary and its trainers."""

import io
import re
import shlex
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from shardmill.errors import InputError, require_pyarrow
from shardmill.formats.fairseq_dictionary import BOS, EOS, PAD, UNK
from shardmill.formats.pairs import Lines, Seq2Seq
from shardmill.formats.tokens.base import TokenFormat
from shardmill.formats.tokens.fairseq import Fairseq
from shardmill.options.tlm import TlmOptions
from shardmill.storage.publishing.output import Claim
from shardmill.text.frozen import FrozenTokenizer, freeze
from shardmill.text.languages import usual_code
from shardmill.tlm.items import Wrapping

SETS = ("train", "valid")
MODEL_FILE = "sentencepiece.model"
# fairseq-train's default limit on the tokens of a side.
FAIRSEQ_POSITIONS = 1024


def stems_of(options: TlmOptions, name: str) -> dict[str, int | None]:
    """For one set, the stem of each file, and the side that it holds."""
    if options.format == "parquet":
        return {name: None}
    direction = "" if options.format == "text" else "-".join(options.languages) + "."
    return {f"{name}.{direction}{language}": side for side, language in enumerate(options.languages)}


def translation_format(options: TlmOptions, tokenizer: FrozenTokenizer) -> TokenFormat:
    if options.format == "parquet":
        require_pyarrow("--format parquet needs pyarrow.")
    if options.format != "fairseq":
        return Lines() if options.format == "text" else Seq2Seq()
    form = Fairseq().for_tokenizer(tokenizer, [])
    if not form.vocabulary_file and not tokenizer.is_bytes:
        raise InputError(
            f"fairseq needs <s> <pad> </s> <unk> as the first four ids, and {tokenizer.name} has others. "
            "Pass --train_tokenizer 32000, or use --format parquet."
        )
    return form


def translation_claim(options: TlmOptions, form: TokenFormat) -> Claim:
    claim = form.claim([stem for name in SETS for stem in stems_of(options, name)])
    others = [MODEL_FILE] * bool(options.train_tokenizer) + dictionary_names(options)
    return replace(claim, writes="|".join([claim.writes, *map(re.escape, others)]))


def dictionary_names(options: TlmOptions) -> list[str]:
    return [f"dict.{language}.txt" for language in options.languages if options.format == "fairseq"]


def wrappings(options: TlmOptions, tokenizer: FrozenTokenizer) -> tuple[Wrapping, Wrapping]:
    """For Parquet, the ids that transformers puts around a source and a target."""
    if options.format == "text":
        return ((), ()), ((), ())
    if options.format == "fairseq":
        return ((), (EOS,)), ((), (EOS,))
    own = tokenizer.prefix_ids, tokenizer.suffix_ids
    tokens = [token for token in tokenizer.special_tokens() if re.fullmatch(r"(__)?[a-z]{2,3}(_[A-Z]\w+|__)", token)]
    if not tokens:
        return own, own
    from transformers import AutoTokenizer

    source, target = (_language_token(code, tokens).strip("_") for code in options.languages)
    auto = AutoTokenizer.from_pretrained(options.model_name, src_lang=source, tgt_lang=target)
    # The unknown token stands for the text.
    probe = auto(auto.unk_token, text_target=auto.unk_token)
    sides = [(tuple(ids), ids.index(auto.unk_token_id)) for ids in (probe["input_ids"], probe["labels"])]
    first, second = ((ids[:at], ids[at + 1 :]) for ids, at in sides)
    return first, second


def _language_token(code: str, tokens: list[str]) -> str:
    fitting = [code] if code in tokens else [token for token in tokens if usual_code(token) == usual_code(code)]
    if len(fitting) != 1:
        raise InputError(
            f"--languages: for `{code}`, give one of the tokenizer's own codes: {' '.join(fitting or tokens)}."
        )
    return fitting[0]


def train_vocabulary(sentences: Iterable[bytes], size: int, may_be_smaller: bool) -> bytes:
    """Its special ids are fairseq's, so that a piece has the same id for every trainer."""
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            # Unigram takes many times as long to train, and its result depends on the number of threads.
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=not may_be_smaller,
            # With this, no character is unknown.
            byte_fallback=True,
            minloglevel=2,
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
        )
    except RuntimeError as error:
        if most := re.search(r"<= (\d+)", str(error)):
            raise InputError(f"--train_tokenizer {size} is too many for these pairs. The most is {most[1]}.") from None
        if least := re.search(r"\d+ vs (\d+)", str(error)):
            raise InputError(f"--train_tokenizer {size} is too few for these pairs. The least is {least[1]}.") from None
        raise
    return model.getvalue()


def frozen_vocabulary(model: bytes, parses_special: bool) -> FrozenTokenizer:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, MODEL_FILE).write_bytes(model)
        return replace(freeze(f"{folder}/{MODEL_FILE}", parses_special=parses_special), name=MODEL_FILE)


def train_command(options: TlmOptions, longest: int, has_validation: bool) -> str:
    folder, (source, target) = options.output, options.languages
    if options.format == "text":
        return ""
    if options.format == "parquet":
        collator = "DataCollatorForSeq2Seq(tokenizer, model)"
        return f"Seq2SeqTrainer(model, args, train_dataset=load_dataset({folder!r})['train'], data_collator={collator})"
    positions = max(longest, FAIRSEQ_POSITIONS)
    limits = f" --max-source-positions {positions} --max-target-positions {positions}" * (longest > FAIRSEQ_POSITIONS)
    return (
        f"fairseq-train {shlex.quote(folder)} -s {source} -t {target} --arch transformer --share-all-embeddings "
        f"--optimizer adam --lr 0.0005 --lr-scheduler inverse_sqrt --max-tokens {max(4096, longest)}{limits}"
        + " --disable-validation"
        * (not has_validation)
    )
