"""Detect adversarial perturbations of WiFi channel state information."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noifi.core.errors import NoifiError
    from noifi.data.recipe import Recipe
    from noifi.experiment.api import audit, compare
    from noifi.guard.guard import Guard
    from noifi.guard.verdict import Verdict

__all__ = ["Guard", "NoifiError", "Recipe", "Verdict", "audit", "compare"]

# Defining module of each export. Imports are lazy so that the CLI starts quickly and a saved guard runs
# without torch.
_EXPORT_MODULES = {
    "Guard": "guard.guard",
    "NoifiError": "core.errors",
    "Recipe": "data.recipe",
    "Verdict": "guard.verdict",
    "audit": "experiment.api",
    "compare": "experiment.api",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'noifi' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"noifi.{_EXPORT_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        if name not in ("audit", "compare"):
            raise
        raise ModuleNotFoundError(f"`noifi.{name}` needs the full install; {error.name} is missing") from None
