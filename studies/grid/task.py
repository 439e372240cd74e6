"""A task is one call of a function that writes one file or directory."""

import hashlib
import json
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import validate_call
from pydantic_core import to_jsonable_python

from stages.common.parallel import run_member

_INPUT_MARKER = "$input"


class Task:
    """The call `function(output, **arguments)`. A `Task` argument is passed as its output's path."""

    def __init__(
        self,
        name: str,
        function: Callable[..., None],
        arguments: dict[str, Any],
        *,
        user_files_digest: str | None = None,
        is_timed: bool = False,
    ) -> None:
        """A task with a `user_files_digest` reads local files, and is never sent to a cluster."""
        self.name = name
        self.is_local = user_files_digest is not None
        self.is_timed = is_timed
        self.inputs: list[Task] = []
        call = {
            "function": f"{function.__module__}:{function.__name__}",
            "arguments": to_jsonable_python(arguments, fallback=self._register_input),
            "user_files": user_files_digest,
        }
        self.call = json.dumps(call)
        self.id: str = hashlib.sha256(
            json.dumps([call, [task.id for task in self.inputs]]).encode()
        ).hexdigest()

    def _register_input(self, task: "Task") -> dict[str, int]:
        self.inputs.append(task)
        return {_INPUT_MARKER: len(self.inputs) - 1}


def run_call(name: str, call: str, inputs: Sequence[Path], output: Path, thread_count: int) -> None:
    """Execute a `Task.call`. The function's annotations convert its arguments back from JSON."""
    decoded = json.loads(
        call, object_hook=lambda value: inputs[value[_INPUT_MARKER]] if _INPUT_MARKER in value else value
    )
    function = validate_call(pkgutil.resolve_name(decoded["function"]))
    run_member(name, partial(function, output, **decoded["arguments"]), thread_count)


def sort_topologically(goals: Iterable[Task]) -> list[Task]:
    """Return the goals and everything they need, each once and after its inputs."""
    ordered: dict[str, Task] = {}

    def visit_task(task: Task) -> None:
        if task.id not in ordered:
            for input_task in task.inputs:
                visit_task(input_task)
            ordered[task.id] = task

    for goal in goals:
        visit_task(goal)
    return list(ordered.values())
