"""The atoms flow: its plan, the splitting of frames, their statistics, and its findings and summary."""
