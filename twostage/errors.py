"""The error that a user can act on."""


class TwostageError(Exception):
    """A mistake in the input or the surroundings. The message names the place, the cause and the way out."""
