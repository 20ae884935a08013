"""One module a flow: its graph of tasks and nothing else."""

# This folder is both `shardmill.flows` and the top-level `flows`, a name that the user's project may have too.
if __name__ == "flows":
    from shardmill.top_level import share_name

    share_name(__name__)
