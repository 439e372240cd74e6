"""The process pool inside a stage."""

import os
import signal

import pytest

from noifi import NoifiError
from stages.common import parallel


def raise_user_error():
    raise NoifiError("bad option")


def kill_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def test_one_job_runs_in_calling_process():
    members = {"first": os.getpid, "second": os.getpid}

    assert set(parallel.run_members(members, 1).values()) == {os.getpid()}
    assert os.getpid() not in parallel.run_members(members, 2).values()


@pytest.mark.parametrize(
    ("member", "message"), [(raise_user_error, "^mine: bad option"), (kill_worker, "killed")]
)
def test_failed_member_gives_short_error(member, message):
    with pytest.raises(NoifiError, match=message):
        parallel.run_members({"other": os.getpid, "mine": member}, 2)


@pytest.mark.parametrize(("core_count", "expected"), [(1, (1, 1)), (2, (1, 1)), (4, (1, 2)), (16, (4, 8))])
def test_training_uses_half_of_cores(monkeypatch, core_count, expected):
    monkeypatch.setattr(parallel, "count_usable_cores", lambda: core_count)

    assert (parallel.get_member_thread_count(), parallel.get_training_thread_count()) == expected
