"""Each option is declared once. Flags, YAML keys, the run form and the reference page derive from that."""

from shardmill.options.common import CommonOptions
from shardmill.options.tlm import TlmOptions

FLOWS: dict[str, type[CommonOptions]] = {options.flow: options for options in (TlmOptions,)}
