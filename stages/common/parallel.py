"""Run the members of a stage, such as its attacks, in a process pool."""

import gc
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from noifi.core.errors import NoifiError
from noifi.core.threads import count_usable_cores

Result = TypeVar("Result")
_MAX_PROCESSES = 8


def get_member_thread_count() -> int:
    """Small networks gain little from threads, so the cores are better spent on several members."""
    return max(1, count_usable_cores() // 4)


def get_training_thread_count() -> int:
    """Threads synchronize at every layer, so with all cores in use any other process would stall them."""
    return max(1, count_usable_cores() // 2)


def run_members(members: Mapping[str, Callable[[], Result]], jobs: int | None) -> dict[str, Result]:
    """Return each member's result by name. With `jobs` = 1 they run in this process; results are the same."""
    thread_count = get_member_thread_count()
    process_count = min(jobs or count_usable_cores() // thread_count, len(members))
    if process_count <= 1:
        return {name: run_member(name, member, thread_count) for name, member in members.items()}
    with create_process_pool(process_count) as pool:
        futures = {
            name: pool.submit(run_member, name, member, thread_count) for name, member in members.items()
        }
        for future in as_completed(futures.values()):
            future.result()
    return {name: future.result() for name, future in futures.items()}


def run_member(name: str, member: Callable[[], Result], thread_count: int) -> Result:
    """Call `member` on `thread_count` threads with fixed torch settings, and log its duration."""
    from threadpoolctl import threadpool_limits

    start_time = time.perf_counter()
    with ExitStack() as stack:
        stack.callback(os.environ.update, OMP_NUM_THREADS=str(count_usable_cores()))
        os.environ["OMP_NUM_THREADS"] = str(thread_count)
        stack.enter_context(threadpool_limits(thread_count))
        if torch := sys.modules.get("torch"):
            from noifi.compute.device import isolate_torch_state

            torch.set_num_threads(thread_count)
            stack.enter_context(isolate_torch_state())
        try:
            result = member()
        except NoifiError as error:
            raise NoifiError(f"{name}: {error}") from None
    sys.stdout.flush()
    print(f"{name}: {time.perf_counter() - start_time:.1f} s\n", end="", file=sys.stderr, flush=True)
    return result


@contextmanager
def create_process_pool(process_count: int) -> Iterator[ProcessPoolExecutor]:
    """Workers are forked where that is the default, so the parent must not have computed with torch."""
    pool = ProcessPoolExecutor(min(process_count, _MAX_PROCESSES), initializer=_exit_with_parent)
    try:
        yield pool
    except BrokenProcessPool:
        raise NoifiError("a worker process was killed, probably for lack of memory; lower --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _exit_with_parent() -> None:
    def wait_for_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def limit_openmp_spinning() -> None:
    """Call before importing torch. By default idle OpenMP threads spin, which starves a busy machine."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Importing torch creates so many objects that collecting garbage doubles the import time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
