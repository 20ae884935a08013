"""Conversations: from records of messages to tokens, with a mask of what the assistant says."""
