"""What may be wrong with structures that were read without fault."""
