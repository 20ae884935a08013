"""Raw training data in; the exact files a trainer reads out."""

from shardmill.compatibility.hook import install as _serve_released_names

__version__ = "0.1.0"

_serve_released_names()
