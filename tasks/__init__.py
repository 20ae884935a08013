"""Prefect tasks: each names its inputs and calls into `shardmill`."""
