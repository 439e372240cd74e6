import pytest

from noifi.data.windowing.collection import Collection, Recording
from noifi.data.windowing.store import store_windows
from studies.published.inputs import build_drift_table, count_stream_alerts
from tests.commands.monitored_guard import build_monitored_guard, make_stream


def write_session(directory, drift):
    """Write a data set of one-window recordings, whose test split has ten of each class."""
    recordings = [
        Recording(f"{index}.dat", ("sit", "walk")[index % 2], [window])
        for index, window in enumerate(make_stream(100, 2, drift))
    ]
    store_windows("session", Collection(["sit", "walk"], recordings), directory, 0)
    return directory


def test_drift_table_pools_seeds_and_compares_with_stateless_checks(tmp_path):
    guard = tmp_path / "guard"
    build_monitored_guard().save(guard)
    sessions = {"later": write_session(tmp_path / "later", 1), "same": write_session(tmp_path / "same", 0)}
    table = build_drift_table({0: guard, 1: guard}, sessions).set_index(["session", "seed"])
    assert table["n_wrong"].tolist() == [10, 10, 10, 10, 40] and (table["without_monitor"] == 1).all()
    later, same, total = table.loc[[("later", "0"), ("same", "0"), ("all", "all")], "wrong_trusted"]
    assert later < 0.5 and same == 1 and total == pytest.approx((later + same) / 2)
    assert [count_stream_alerts(guard, path)["drift_alerts"] for path in sessions.values()] == [1, 0]
