"""Adapt the checkout's dvc.yaml files to a project, which holds no copy of noifi's code."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from noifi.core.errors import NoifiError
from noifi.project.source import PIPELINE

METHOD_DIRECTORIES = (
    *(
        f"src/noifi/{name}"
        for name in ("adaptive", "attacks", "data/sources", "detectors", "models", "samplers")
    ),
    "studies/measures",
)
CODE_PREFIXES = ("src/noifi", "stages", "studies")


def load_template(name: str) -> Any:
    """Return the dvc.yaml `name` with only those code dependencies that exist in a project."""
    pipeline = load_yaml(PIPELINE / name)
    for stage in pipeline["stages"].values():
        dependencies = get_definition(stage)["deps"]
        for path in list(dependencies):
            holds_methods = any(Path(directory).is_relative_to(path) for directory in METHOD_DIRECTORIES)
            if path.startswith(CODE_PREFIXES) and not holds_methods:
                dependencies.remove(path)
    return pipeline


def create_pipelines(params: Any, project: Path) -> dict[str, Any]:
    """Return both dvc.yaml files of the project in the directory `project`, by name."""
    pipeline = load_template("dvc.yaml")
    pipeline["stages"]["download"]["deps"] += find_linked_directories(params, project)
    studies = load_template("studies/dvc.yaml")
    study = studies["stages"]["study"]
    # Otherwise `dvc status` would list every study as never run.
    study["foreach"] = []
    study.yaml_add_eol_comment("Name the studies that DVC should track, such as [samplers].", "foreach")
    studies = _create_yaml().load(dump_yaml(studies).replace("${key}", "${item}"))
    return {"dvc.yaml": pipeline, "studies/dvc.yaml": studies}


def find_linked_directories(params: Any, project: Path) -> list[str]:
    """Return the recordings' links to directories. DVC follows one only if it is itself a dependency."""
    if params["dataset"] != "custom":
        return []
    from noifi.data.fetching.local_files import list_visible_files

    root = project / params["recordings"]
    parents = {parent for file in list_visible_files(root) for parent in file.relative_to(root).parents[:-1]}
    return sorted(
        Path(params["recordings"], parent).as_posix() for parent in parents if (root / parent).is_symlink()
    )


def get_definition(stage: Any) -> Any:
    return stage.get("do", stage)


def load_yaml(path: Path) -> Any:
    """Load a file with its comments and order, so that it can be written back."""
    try:
        return _create_yaml().load(path)
    except YAMLError as error:
        raise NoifiError(f"{path} is not valid YAML: {error}") from None


def dump_yaml(content: Any) -> str:
    text = io.StringIO()
    _create_yaml().dump(content, text)
    return text.getvalue()


def _create_yaml() -> YAML:
    yaml = YAML()
    yaml.width = 120
    return yaml
