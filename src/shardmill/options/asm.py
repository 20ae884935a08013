from typing import ClassVar, Self

from pydantic import model_validator

from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, option, options_class

_SUFFIX = r"\w[\w.+-]*"
_BY_PREFIX = "Files by prefix, in place of --input"


@options_class
class AsmOptions(WritesToFolder, CommonOptions):
    """Train a BPE tokenizer on assembly, and write a data folder for fairseq-train."""

    flow: ClassVar[str] = "asm"

    input: Location = option("", "Folder of train.asm, valid.asm and test.asm, and of their .eqn files.", short="i")
    output: Location = option("", "Folder for the tokenizer, the dictionaries and the data.", required=True, short="o")
    tokenizer: Location = option(
        "", "An asm_tokens.json to reuse, or `none` for tokenized text. By default one is trained."
    )
    vocab_size: int = option(30_000, "Most tokens in the trained tokenizer.", ge=1, le=10**7)
    source_lang: str = option(
        "asm", "Suffix of the source files. With --only_source it may be empty.", short="s", pattern=f"^({_SUFFIX})?$"
    )
    target_lang: str = option("eqn", "Suffix of the target files.", short="t", pattern=f"^{_SUFFIX}$")
    thresholdsrc: int = option(0, "Source words that occur fewer times become <unk>.")
    thresholdtgt: int = option(0, "Target words that occur fewer times become <unk>.")
    nwordssrc: int = option(
        -1, "Size of the source dictionary, with its four special symbols, before padding. -1 keeps all."
    )
    nwordstgt: int = option(-1, "The same for the target dictionary.")
    srcdict: Location = option("", "A source dictionary to use as it is.")
    tgtdict: Location = option("", "A target dictionary to use as it is.")
    joined_dictionary: bool = option(False, "One dictionary for both sides, under the source's options.")
    only_source: bool = option(False, "Write the source side only.")
    padding_factor: int = option(8, "Pad each dictionary's size to a multiple of this.", le=2**20)
    dict_only: bool = option(False, "Write the dictionaries, and no .bin or .idx files.")
    keep_earlier: bool = option(
        False, "Add to the output: keep the files of earlier runs that this one does not write."
    )

    trainpref: Location = option("", "The path of the training files, without the suffix.", group=_BY_PREFIX)
    validpref: Location = option(
        "", "The same for validation. Several, with commas between, become valid, valid1 and so on.", group=_BY_PREFIX
    )
    testpref: Location = option("", "The same for the test sets.", group=_BY_PREFIX)

    @model_validator(mode="after")
    def _has_the_input_that_it_needs(self) -> Self:
        if not self.input and not self.prefixes:
            raise ValueError("--input is required, or else --trainpref, --validpref or --testpref")
        if self.input and self.prefixes:
            raise ValueError("give --input, or --trainpref, --validpref and --testpref, but not both")
        if not all(self.prefixes.values()):
            raise ValueError("--validpref or --testpref has a comma with no path beside it")
        if self.prefixes and not self.trainpref:
            if not self.tokenizer:
                raise ValueError("without --trainpref there is nothing to train a tokenizer on, so give --tokenizer")
            if self.needs_training_text or not (self.only_source or self.target_lang in self.given_dictionaries):
                raise ValueError("without --trainpref, give each side's dictionary as --srcdict and --tgtdict")
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.source_lang == self.target_lang and not self.only_source:
            raise ValueError("--source_lang and --target_lang must differ, unless --only_source is given")
        if not self.source_lang and (self.joined_dictionary or not self.only_source):
            raise ValueError("an empty --source_lang needs --only_source, and cannot go with --joined_dictionary")
        if self.joined_dictionary and self.srcdict and self.tgtdict:
            raise ValueError("--joined_dictionary takes --srcdict or --tgtdict, not both")
        return self

    @property
    def prefixes(self) -> dict[str, str]:
        """By split: train, valid, valid1 and so on."""
        prefixes = {"train": self.trainpref} if self.trainpref else {}
        for split, listed in ("valid", self.validpref), ("test", self.testpref):
            prefixes |= {f"{split}{number or ''}": each for number, each in enumerate(listed.split(",")) if listed}
        return prefixes

    @property
    def given_dictionaries(self) -> dict[str, str]:
        """By the suffix of the side that each is for."""
        shared = (self.srcdict or self.tgtdict) if self.joined_dictionary else ""
        given = {} if self.only_source else {self.target_lang: shared or self.tgtdict}
        given[self.source_lang] = shared or self.srcdict
        return {suffix: name for suffix, name in given.items() if name}

    @property
    def needs_training_text(self) -> bool:
        """Whether the source's tokenizer or dictionary is still to be made."""
        return not self.tokenizer or self.source_lang not in self.given_dictionaries

    @property
    def input_patterns(self) -> list[str]:
        # With --keep_earlier a dictionary may lie in the output, so it is left to the plan.
        return [name for name in (self.srcdict, self.tgtdict) if name and not self.keep_earlier]
