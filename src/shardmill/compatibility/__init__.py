"""Keeps the names of release 0.1.0 working after they have moved. `table.py` lists them."""
