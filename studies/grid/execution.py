"""Run tasks as a `dask.delayed` graph in local processes."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
from dask.delayed import Delayed

from noifi.core.errors import NoifiError
from noifi.core.threads import count_usable_cores
from noifi.project.source import compute_digest, list_source_files
from stages.common.parallel import create_process_pool, get_member_thread_count
from studies.grid.cache import Entry, compute_key, describe_environment, get_or_create_entry
from studies.grid.task import Task, run_call, sort_topologically


@dataclass(frozen=True)
class SourceSnapshot:
    """The installed packages, with the project's own modules in their place."""

    files: dict[str, Path]
    digest: str
    change_times: list[int]

    @classmethod
    def from_project(cls) -> "SourceSnapshot":
        files = list_source_files(with_project=True)
        return cls(files, compute_digest(files), [file.stat().st_ctime_ns for file in files.values()])

    def require_unchanged(self) -> None:
        for file, change_time in zip(self.files.values(), self.change_times, strict=True):
            if file.stat().st_ctime_ns != change_time:
                raise NoifiError(f"{file} changed while the study ran; run it again")


def build_graph(
    tasks: list[Task], build_node: Callable[[Task, list[Delayed]], Delayed], finished_ids: Container[str]
) -> dict[str, Delayed]:
    """Return a node per task id. `tasks` are in topological order, and finished ones get no inputs."""
    nodes: dict[str, Delayed] = {}
    for task in tasks:
        inputs = [] if task.id in finished_ids else task.inputs
        nodes[task.id] = build_node(task, [nodes[input_task.id] for input_task in inputs])
    return nodes


def run_locally(goals: list[Task], source: SourceSnapshot, thread_count: int | None) -> dict[str, Entry]:
    """Return the cache entry of every task by id. Timed tasks run last, one at a time."""
    member_threads = min(thread_count or get_member_thread_count(), count_usable_cores())
    timed_threads = member_threads if thread_count else count_usable_cores()
    entries: dict[str, Entry] = {}

    def build_node(task: Task, inputs: list[Delayed]) -> Delayed:
        if task.id in entries:
            return dask.delayed(entries[task.id], traverse=False)
        threads = timed_threads if task.is_timed else member_threads
        run = partial(_run_cached, task.name, task.call, source, threads)
        return dask.delayed(run, name=task.id)(*inputs, dask_key_name=f"{task.name}-{task.id}")

    tasks = sort_topologically(goals)
    for is_timed, process_count in (False, count_usable_cores() // member_threads), (True, 1):
        nodes = build_graph(tasks, build_node, entries)
        if selected := {task.id: nodes[task.id] for task in tasks if task.is_timed == is_timed}:
            with create_process_pool(process_count) as pool:
                entries |= dask.compute(selected, scheduler="processes", pool=pool, chunksize=1)[0]
    return entries


def _run_cached(name: str, call: str, source: SourceSnapshot, thread_count: int, *inputs: Entry) -> Entry:
    def write_result(output: Path) -> None:
        run_call(name, call, [entry.path for entry in inputs], output, thread_count)
        source.require_unchanged()

    key = compute_key(call, list(inputs), source.digest + describe_environment(), thread_count)
    return get_or_create_entry(key, write_result)
