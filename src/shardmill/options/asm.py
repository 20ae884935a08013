from typing import ClassVar, Self

from pydantic import model_validator

from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, option, options_class

_SUFFIX = r"^\w+$"


@options_class
class AsmOptions(WritesToFolder, CommonOptions):
    """Train a BPE tokenizer on assembly, and write a data folder for fairseq-train."""

    flow: ClassVar[str] = "asm"

    input: Location = option(
        "", "Folder of train.asm, valid.asm and test.asm, and of their .eqn files.", required=True, short="i"
    )
    output: Location = option("", "Folder for the tokenizer, the dictionaries and the data.", required=True, short="o")
    tokenizer: Location = option(
        "", "An asm_tokens.json to reuse, or `none` for tokenized text. By default one is trained."
    )
    vocab_size: int = option(30_000, "Most tokens in the trained tokenizer.", ge=1, le=10**7)
    source_lang: str = option("asm", "Suffix of the source files.", short="s", pattern=_SUFFIX)
    target_lang: str = option("eqn", "Suffix of the target files.", short="t", pattern=_SUFFIX)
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

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.source_lang == self.target_lang:
            raise ValueError("--source_lang and --target_lang must differ")
        if self.joined_dictionary and self.srcdict and self.tgtdict:
            raise ValueError("--joined_dictionary takes --srcdict or --tgtdict, not both")
        return self

    @property
    def input_patterns(self) -> list[str]:
        return [name for name in (self.srcdict, self.tgtdict) if name]
