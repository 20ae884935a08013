"""Heads: the data sets that one model learns side by side. Each goes through the flow's stages by itself."""
