"""Runs a flow: its stages, runners, Prefect server, progress and publishing."""

import os

# Prefect's client reports usage from the moment it is imported, unless told not to.
os.environ.setdefault("DO_NOT_TRACK", "1")
