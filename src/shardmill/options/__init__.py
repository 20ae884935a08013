"""Each option is declared once. Flags, YAML keys, the run form and the reference page derive from that."""

from shardmill.options.asm import AsmOptions
from shardmill.options.atoms import AtomsOptions
from shardmill.options.common import CommonOptions
from shardmill.options.corpus import CorpusOptions
from shardmill.options.tlm import TlmOptions

FLOWS: dict[str, type[CommonOptions]] = {
    options.flow: options for options in (TlmOptions, AtomsOptions, CorpusOptions, AsmOptions)
}
