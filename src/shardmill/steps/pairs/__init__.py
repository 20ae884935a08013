"""The steps and checks for pairs of sentences."""
