"""The one exception that users are meant to see."""


class CapdetError(Exception):
    """A fault that the user can fix. The command line prints its message alone and exits with 1."""
