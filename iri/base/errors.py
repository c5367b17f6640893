"""Errors whose text is meant for people."""


class Fatal(Exception):
    """Retrying can't mend this. The process ends with the message as its one line."""


class Transient(Exception):
    """Something that we depend on failed or is away. Worth a retry, but not a traceback."""


class Lasting(Transient):
    """It stays so until someone changes something, so retries become rare."""


def describe(error: BaseException) -> str:
    """The error on one line."""
    return " ".join(str(error).split()) or type(error).__name__
