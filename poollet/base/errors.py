"""Errors whose text is meant for people. An error's class decides when it is tried again.

| class | tried again |
|---|---|
| `Fatal` | never |
| `Transient`, `Stale`, `Waiting` | within seconds |
| `Lasting`, and any other exception, which is a bug | within minutes |
"""


class Fatal(Exception):
    """Retrying can't mend this. The process ends with the message as its one line."""


class Restart(Exception):
    """The daemon's role has changed, and it starts again in the same process."""


class Transient(Exception):
    """Something that we depend on failed or is away. Worth a retry, but not a traceback."""


class Stale(Transient):
    """The work went by an old view. That is routine: it is tried again without a word."""


class Waiting(Transient):
    """Nothing is wrong, but the work can't be done yet."""


class Lasting(Transient):
    """It stays so until someone changes something, so retries become rare."""


def is_lasting(error: BaseException) -> bool:
    is_bug = not isinstance(error, Transient)
    return is_bug or isinstance(error, Lasting)


def describe(error: BaseException) -> str:
    """The error on one line."""
    return " ".join(str(error).split()) or type(error).__name__
