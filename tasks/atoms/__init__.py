"""The atoms flow's plan, stages and summary."""
