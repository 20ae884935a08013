"""From the paths that a user names to shards, and from a row of a shard back to its file and line."""
