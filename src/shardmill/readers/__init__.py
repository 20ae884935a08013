"""One file per input format, for text and for frames."""
