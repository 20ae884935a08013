"""The corpus flow: its plan, the reading of documents, and its summary."""
