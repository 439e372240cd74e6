"""Look up a method (detector, attack, model, ...) by name. A method is a module that defines `METHOD`."""

import importlib
import pkgutil
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from noifi.core.errors import NoifiError


def find_method(subpackage: str, name: str, parameter: str | None = None) -> Any:
    """Return the method `name` from the noifi subpackage `subpackage`, such as `detectors`.

    `name` is a module in the subpackage or an import path `package.module:Name`. `parameter` is the
    parameter name used in error messages and defaults to `subpackage`.
    """
    return find_method_in_package(_import_subpackage(subpackage), name, parameter or subpackage)


def list_method_names(subpackage: str) -> list[str]:
    """Return the sorted, hyphenated names of all methods in `subpackage`."""
    return _list_package_methods(_import_subpackage(subpackage))


def find_method_in_package(package: ModuleType, name: str, parameter: str) -> Any:
    """Return the method `name` from the imported `package`. See `find_method` for the arguments."""
    if re.fullmatch(r"\w[\w.]*:\w+", name):
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise NoifiError(f"{parameter}: cannot import {name!r}: {error}") from None
    module_name = _find_module_name(package, name)
    module = None if module_name is None else importlib.import_module(module_name)
    if module is None or not hasattr(module, "METHOD"):
        raise NoifiError(
            f"{parameter}: unknown name {name!r} (allowed: {', '.join(_list_package_methods(package))})"
        )
    return module.METHOD


def _import_subpackage(subpackage: str) -> ModuleType:
    """Import `noifi.<subpackage>` and prepend the current DVC project's modules to its search path."""
    parts = ["noifi", *subpackage.split(".")]
    project_root = next(
        (directory for directory in (Path.cwd(), *Path.cwd().parents) if (directory / ".dvc").is_dir()), None
    )
    for depth in range(1, len(parts) + 1):
        package = importlib.import_module(".".join(parts[:depth]))
        # A project with `src/noifi/__init__.py` holds a full copy of the package, not an extension.
        if project_root and not (project_root / "src/noifi/__init__.py").exists():
            project_package_directory = project_root.joinpath("src", *parts[:depth])
            if project_package_directory.is_dir() and str(project_package_directory) not in package.__path__:
                package.__path__.insert(0, str(project_package_directory))
    return package


def _find_module_name(package: ModuleType, name: str) -> str | None:
    module_names = {module.name for module in pkgutil.iter_modules(package.__path__)}
    matches = [spelling for spelling in (name, name.replace("-", "_")) if spelling in module_names]
    return f"{package.__name__}.{matches[0]}" if matches else None


def _list_package_methods(package: ModuleType) -> list[str]:
    return sorted(
        module.name.replace("_", "-")
        for module in pkgutil.iter_modules(package.__path__)
        if hasattr(importlib.import_module(f"{package.__name__}.{module.name}"), "METHOD")
    )
