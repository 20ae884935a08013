"""The commands other than the flows. Each module has a `main` that takes its arguments."""

COMMANDS = {
    "serve": "Serve the flows in Prefect's UI, and run jobs on a schedule.",
    "verify": "Check an output against its manifest, and its structure.",
    "inspect": "Print an output's summary, or one item and where it came from.",
    "clean": "Free an output's cache.",
}
