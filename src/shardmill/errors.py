"""The two ways a run fails. Each takes one message, so that it survives pickling from a worker."""


class InputError(Exception):
    """The input or the options are wrong, so a retry cannot help. The command exits with status 2."""


class RunError(Exception):
    """The machine or the store failed, and retries did not help. The command exits with status 1."""
