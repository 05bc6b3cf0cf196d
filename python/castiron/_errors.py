class Error(Exception):
    """All that Castiron raises. The message uses the model's own names."""


class InvalidError(Error, ValueError):
    """The model, data or request is wrong, or the machine cannot serve it."""


class UnsupportedError(Error):
    """The request is valid, but Castiron cannot do it."""


class InternalError(Error):
    """A bug in Castiron."""


class CancelledError(Error):
    """The build's `should_cancel` asked for its end."""
