"""The error that users see."""


class InputError(ValueError):
    """A setting, array or file that cannot be used. The message is one line: the cause, then the fix."""
