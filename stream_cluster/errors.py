"""Errors whose message is meant for the user, without a traceback."""


class UsageError(ValueError):
    """Wrong options or unusable input. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run that started could not finish well. The command line exits with status 1."""


class StoppedError(Exception):
    """The run was told to stop while it waited for a service. It ends as any stopped run does."""


class OutputClosedError(RunError):
    """The reader of standard output has gone, as `head` does. The command line exits with 0."""
