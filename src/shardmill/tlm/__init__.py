"""The tlm flow: its plan, the pairing of sentences, its checks and its summary."""
