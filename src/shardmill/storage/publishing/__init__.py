"""An output's lock and manifest, and the step in which a new output replaces the old."""
