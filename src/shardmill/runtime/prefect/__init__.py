"""Prefect's server and artifacts, and all that we use of its private API."""
