"""Prefect tasks: each names its inputs and calls into `shardmill`."""

# This folder is both `shardmill.tasks` and the top-level `tasks`, a name that the user's project may have too.
if __name__ == "tasks":
    from shardmill.compatibility.top_level import share_name

    share_name(__name__)
