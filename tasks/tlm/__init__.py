"""The tlm flow's plan, stages and summary."""
