"""What the flows share: duplicates, lists of dropped records, parts of token files, and findings."""
