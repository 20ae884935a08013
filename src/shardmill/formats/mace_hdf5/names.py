"""What MACE calls the parts of a shard."""

BATCH = "config_batch_0"
FRAME_PREFIX = "config_"
DROP_LAST = "drop_last"
# The text that stands in for an absent property.
NONE = "None"
