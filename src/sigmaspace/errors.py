"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """Input that sigmaspace cannot use. The message names the cause and the remedy."""


def require_positive(**values: float | None) -> None:
    """Refuse any named value that is zero, negative or not finite. None means "not given"."""
    for name, value in values.items():
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"{name} must be a finite number above zero, not {value}.")
