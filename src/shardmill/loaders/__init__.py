"""PyTorch datasets and collators over the outputs. They need the `torch` extra."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "shardmill.loaders needs PyTorch. Install torch, or shardmill with its `torch` extra.", name="torch"
    ) from None

from shardmill.loaders.corpus import CorpusCollator, CorpusItems, CorpusWindows
from shardmill.loaders.frames import AtomFrames, FrameCollator
from shardmill.loaders.tlm import TlmCollator, TlmItems

__all__ = ["AtomFrames", "CorpusCollator", "CorpusItems", "CorpusWindows", "FrameCollator", "TlmCollator", "TlmItems"]
