"""The atoms flow: its plan, the reading and splitting of frames, their statistics and checks, and its summary."""
