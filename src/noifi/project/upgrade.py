"""`noifi upgrade`: move a project to the installed version, keeping the user's params, methods and stages."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from noifi.core.errors import NoifiError
from noifi.core.files import write_bytes
from noifi.project.pipeline import CODE_PREFIXES, create_pipelines, dump_yaml, get_definition, load_yaml
from noifi.project.scaffold import list_static_files
from noifi.project.source import PIPELINE, render_constraints

_BUILT_IN_COMMAND = re.compile(r"python -m (stages |studies run \$\{(key|item)\}$)")
_BUILT_IN_PATHS = (*CODE_PREFIXES, "data/", "${", "constraints.txt", "params.yaml", "metrics", "plots")
# A project that predates suites ran everything.
_UPGRADE_DEFAULTS = {"suite": "full"}


def upgrade_project(directory: Path) -> list[str]:
    """Return the lines to show the user. Nothing is written unless the whole upgrade can be computed."""
    if (directory / "src/noifi/__init__.py").exists():
        raise NoifiError(
            f"{directory} holds its own copy of noifi, so the installed version does not affect it"
        )
    if not all((directory / name).is_file() for name in ("dvc.yaml", "params.yaml", "stages/__init__.py")):
        raise NoifiError(f"{directory} is not a project from `noifi init`")

    documents = {name: _merge_params(directory, name) for name in ("params.yaml", "studies/params.yaml")}
    for name, pipeline in create_pipelines(documents["params.yaml"], directory).items():
        documents[name] = _merge_pipeline(load_yaml(directory / name), pipeline, name)
    texts = {name: text for name, text in list_static_files().items() if not (directory / name).exists()}
    texts |= {name: dump_yaml(document) for name, document in documents.items()}
    # The pin is written last, so that the stages refuse a project whose upgrade was interrupted.
    constraints = directory / "constraints.txt"
    texts[constraints.name] = render_constraints(
        constraints.read_text("utf-8") if constraints.exists() else ""
    )

    lines = []
    for name, text in texts.items():
        file = directory / name
        if file.exists() and file.read_text(encoding="utf-8") == text:
            continue
        if file.exists() and file.name == "dvc.yaml":
            write_bytes(file.with_suffix(".yaml.bak"), file.read_bytes())
            lines.append(f"Saved the previous {name} as {name}.bak")
        write_bytes(file, text.encode())
        lines.append(f"Wrote {name}")
    if (directory / "data/store").is_dir():
        lines.append("data/store and data/plan are no longer used; you may delete them")
    return [*lines, "The project matches the installed noifi. Run `dvc repro`."]


def _merge_params(directory: Path, name: str) -> Any:
    """Add the top-level keys, data sets and studies that the user's file lacks."""
    params = load_yaml(directory / name)
    defaults = YAML(typ="safe").load(PIPELINE / name)
    for key, value in defaults.items():
        params.setdefault(key, _UPGRADE_DEFAULTS.get(key, value))
        if key in ("datasets", "studies"):
            for entry, settings in value.items():
                params[key].setdefault(entry, settings)
    return params


def _merge_pipeline(previous: Any, pipeline: Any, file_name: str) -> Any:
    """Copy the user's stages, plots and added dependencies from `previous` into `pipeline`."""
    stages = pipeline["stages"]
    for name, stage in previous["stages"].items():
        definition = get_definition(stage)
        if not _BUILT_IN_COMMAND.match(str(definition["cmd"])):
            if name in stages:
                raise NoifiError(
                    f"{file_name}: your stage {name!r} has the name of a built-in stage; rename it"
                )
            if "deps" in definition:
                definition["deps"] = [path for path in definition["deps"] if not path.startswith("data/plan")]
            stages[name] = stage
        elif name in stages:
            current = get_definition(stages[name])
            added = [path for path in definition.get("deps", []) if not path.startswith(_BUILT_IN_PATHS)]
            current["deps"] += [path for path in added if path not in current["deps"]]
            if "frozen" in definition:
                current["frozen"] = definition["frozen"]
            if name == "study" and isinstance(stage["foreach"], list):
                stages[name]["foreach"] = stage["foreach"]

    plot_names = {_get_entry_name(plot) for plot in pipeline.get("plots", [])}
    for key in previous.keys() - {"stages"}:
        if key == "plots" and key in pipeline:
            pipeline[key] += [plot for plot in previous[key] if _get_entry_name(plot) not in plot_names]
        elif key in ("vars", "params") and key in pipeline:
            pipeline[key] += [entry for entry in previous[key] if entry not in pipeline[key]]
        else:
            pipeline[key] = previous[key]
    return pipeline


def _get_entry_name(entry: Any) -> str:
    return entry if isinstance(entry, str) else next(iter(entry))
