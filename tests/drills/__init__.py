"""Kill drills: a run is killed at a seeded moment, and the next run must give the output of a fresh one."""
