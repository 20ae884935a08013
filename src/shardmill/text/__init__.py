"""Tokenizers, their engines, and what the text flows do with tokens."""
