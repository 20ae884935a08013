"""The `shardmill` command."""
