"""Stages, and the runners that carry them out: in this process, on a process pool or on Dask."""
