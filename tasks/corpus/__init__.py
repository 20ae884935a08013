"""The corpus flow's plan, stages and summary."""
