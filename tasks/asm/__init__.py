"""The asm flow's plan, stages and summary."""
