"""The one exception that means "your input is at fault, and here is what to change"."""


class UserError(Exception):
    """A mistake that the user can correct. The command line prints it and exits with status 2."""
