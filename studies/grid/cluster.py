"""Run tasks on a Dask cluster. Code and inputs go with the graph; results are cached as they arrive."""

import hashlib
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle
import dask
from dask.delayed import Delayed
from distributed import Client, Future, as_completed

from noifi.core.errors import NoifiError
from stages.common.parallel import get_member_thread_count
from studies.grid import worker
from studies.grid.cache import Entry, compute_key, get_or_create_entry, read_entry, write_environment
from studies.grid.execution import SourceSnapshot, build_graph, run_locally
from studies.grid.task import Task, sort_topologically


def run_on_cluster(
    goals: list[Task], source: SourceSnapshot, thread_count: int | None, address: str
) -> dict[str, Entry]:
    """Return the cache entry of every task by id. A failure stops only the tasks that depend on it."""
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise NoifiError(f"scheduler: cannot reach {address} ({error})") from None
    with client:
        tasks = sort_topologically(goals)
        entries = run_locally([task for task in tasks if task.is_local], source, thread_count)
        if not client.nthreads():
            print("waiting for a worker to join the scheduler", file=sys.stderr)
        _ClusterRun(client, source, thread_count or get_member_thread_count(), entries).run_tasks(tasks)
    return entries


class _ClusterRun:
    def __init__(
        self, client: Client, source: SourceSnapshot, thread_count: int, entries: dict[str, Entry]
    ) -> None:
        self.client = client
        self.thread_count = thread_count
        self.entries = entries
        self.code = dask.delayed(worker.pack_files(source.files))
        # A copy that belongs to no module is pickled by value. Scheduler and workers lack this project.
        cloudpickle.register_pickle_by_value(worker)
        self.run_remotely = dask.delayed(cloudpickle.loads(cloudpickle.dumps(worker.run_in_subprocess)))
        probe = client.compute(self._build_node(Task("describe worker", write_environment, {}), []))
        with TemporaryDirectory() as directory:
            worker.unpack_files(_get_result(probe)["archive"], Path(directory))
            self.environment = source.digest + Path(directory, "result").read_text(encoding="utf-8")

    def run_tasks(self, tasks: list[Task]) -> None:
        for task in tasks:
            is_ready = task.id not in self.entries and all(other.id in self.entries for other in task.inputs)
            if is_ready and (entry := read_entry(self._compute_key(task))):
                self.entries[task.id] = entry
        missing = [task for task in tasks if task.id not in self.entries]
        needed_ids = {other.id for task in missing for other in (task, *task.inputs)}
        nodes = build_graph([task for task in tasks if task.id in needed_ids], self._build_node, self.entries)
        with warnings.catch_warnings():
            # The graph contains the inputs, because the workers share no disk with the client.
            warnings.filterwarnings("ignore", "Sending large graph")
            submitted = self.client.compute([nodes[task.id] for task in missing])
        futures = dict(zip(missing, submitted, strict=True))

        failures = []
        for _ in as_completed(list(futures.values())):
            # In topological order, since a task's key needs the digests of its inputs.
            for task, future in list(futures.items()):
                if not future.done() or any(
                    other.id == waiting.id for other in task.inputs for waiting in futures
                ):
                    continue
                del futures[task]
                try:
                    self._store_result(task, _get_result(future))
                except NoifiError as error:
                    failures.append(error)
        if failures:
            raise failures[0]

    def _build_node(self, task: Task, inputs: list[Delayed]) -> Delayed:
        if task.id in self.entries:
            return dask.delayed({"archive": self._pack_entry(task)}, traverse=False)
        return self.run_remotely(task.name, task.call, self.thread_count, self.code, *inputs)

    def _store_result(self, task: Task, result: dict) -> None:
        if any(other.id not in self.entries for other in task.inputs):
            raise NoifiError(f"{task.name}: an input could not be stored")
        # Dask recomputes what a lost worker held, and other hardware may give other bytes.
        for other, digest in zip(task.inputs, result["input_digests"], strict=True):
            if not other.is_local and hashlib.sha256(self._pack_entry(other)).hexdigest() != digest:
                raise NoifiError(
                    f"{task.name}: a worker recomputed its input differently; run the study again"
                )

        def write_result(output: Path) -> float:
            worker.unpack_files(result["archive"], output.parent)
            print(result["log"], end="", file=sys.stderr)
            return result["seconds"]

        self.entries[task.id] = get_or_create_entry(self._compute_key(task), write_result)

    def _pack_entry(self, task: Task) -> bytes:
        return worker.pack_files({"result": self.entries[task.id].path})

    def _compute_key(self, task: Task) -> str:
        inputs = [self.entries[other.id] for other in task.inputs]
        return compute_key(task.call, inputs, self.environment, self.thread_count)


def _get_result(future: Future) -> dict:
    if error := future.exception():
        raise NoifiError(str(error).strip().removeprefix("error: "))
    return future.result()
