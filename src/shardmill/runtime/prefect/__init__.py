"""Prefect's server, tasks and artifacts, and all that we use of its private API."""
