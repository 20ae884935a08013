"""The stages, which run as Prefect tasks. Each docstring says what goes in and what comes out.

A function whose first argument is `run` is not a stage itself. It runs one or more stages over all shards, as one
step of a flow.
"""

# This folder is both `shardmill.tasks` and the top-level `tasks`, a name that the user's project may have too.
if __name__ == "tasks":
    from shardmill.top_level import share_name

    share_name(__name__)
