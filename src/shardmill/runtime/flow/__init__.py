"""One run of a flow: its options, its plan, and the publishing of its outcome."""
