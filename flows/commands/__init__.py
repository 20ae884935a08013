"""The commands other than the flows. Each module has a `main` that takes its arguments."""

COMMANDS = {
    "serve": "Serve the flows in Prefect's UI, and run jobs on a schedule.",
}
