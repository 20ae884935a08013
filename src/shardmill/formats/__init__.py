"""One module per trainer's format, with the reader beside the writer."""
