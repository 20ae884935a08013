"""Raw training data in; the exact files a trainer reads out."""

__version__ = "0.1.0"
