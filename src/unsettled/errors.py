"""The one error that is the user's to fix."""


class InputError(Exception):
    """Bad input or a refused request. The message names the cause and the remedy; the command exits 2."""
