from readers.frames.conftest import read
from text.engines.conftest import freeze_built

__all__ = ["freeze_built", "read"]
