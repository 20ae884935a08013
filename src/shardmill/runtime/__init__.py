"""Runs a flow. `pipeline` is the way in, and `session` takes one run from its plan to its published output.

A flow's body hands the units of each `stage` to a `run`. The `backend` gives that its workers: a `pool`, or Dask.
"""

import os

# Prefect's client reports usage from the moment it is imported, unless told not to.
os.environ.setdefault("DO_NOT_TRACK", "1")
