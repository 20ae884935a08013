"""What `corpus` and `tlm` both have to know of InfoXLM's trainer."""

# The only data set that it opens in each folder, whichever split it is asked for.
TRAINING_STEM = "train.0"

UNSHUFFLED_WARNING = (
    "The sources are written one after another. InfoXLM's trainer builds each batch from consecutive items and stops "
    "at the end of its smallest data folder, so it would see one source at a time and might never reach the last. "
    "Pass --shuffle."
)
NO_VALIDATION_WARNING = (
    f"InfoXLM's trainer reads only {TRAINING_STEM}, even for validation, so it will not use valid.0. "
    "fairseq's own masked LM task can use it, with --valid-subset valid.0."
)
