"""Steps: each one way to measure, drop or rewrite records. `base` says how to write one."""
