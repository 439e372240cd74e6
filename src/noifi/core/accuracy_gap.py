"""The warning about a classifier that is much less accurate on held-out data than on validation data."""

_MAX_ACCURACY_GAP = 0.15


def describe_accuracy_gap(validation_accuracy: float, held_out_accuracy: float) -> str | None:
    """Return the warning, or None if the gap is at most `_MAX_ACCURACY_GAP`."""
    if validation_accuracy - held_out_accuracy <= _MAX_ACCURACY_GAP:
        return None
    return (
        f"There is a large gap between validation accuracy ({validation_accuracy:.1%}) and test accuracy "
        f"({held_out_accuracy:.1%}): the classifier does not generalise to the held-out recordings, and a "
        "guard does not correct that. Train on recordings from more days, people or environments."
    )
