"""The functions that `shardmill` offers, which the commands call too."""
