"""One module a flow: its graph of tasks and nothing else."""
