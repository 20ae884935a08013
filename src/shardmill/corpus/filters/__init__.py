"""What `corpus` can drop by its words: overlap with evaluation sets, and near duplicates."""
