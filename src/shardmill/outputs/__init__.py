"""Work on a finished output: find it, verify it, look into it, free its cache."""
