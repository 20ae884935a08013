"""The `shardmill` command, and the purpose of each command that is not a flow."""

COMMANDS = {
    "serve": "Serve the flows in Prefect's UI, and run jobs on a schedule.",
    "verify": "Check that an output's files match its manifest and are well formed.",
    "inspect": "Print an output's summary, or one item and where it came from.",
    "clean": "Delete an output's cached intermediate results to free disk space.",
}
# Each runs a flow. The module of that name turns the other tool's flags into that flow's options.
OLD_COMMANDS = {
    "megatron": "Replace Megatron-LM's or GPT-NeoX's preprocess_data.py: same flags, same files.",
    "fairseq": "Replace fairseq-preprocess: same flags, same files.",
}
