from itertools import cycle, product

import numpy as np
import pytest
import yaml

from noifi.data.captures.options import ReadOptions
from tests.captures.builders import PACKET_INTERVAL_US, make_intel_record, make_random_csi
from tests.commands.stub_guard import parse_json_lines, run_cli, save_guard


def test_init_lists_ambiguous_sources_and_applies_labels_and_read_options(tmp_path):
    data, project = tmp_path / "data", tmp_path / "lab"
    data.mkdir()
    rng = np.random.default_rng(0)
    for person, label, index in product(("ann", "bo"), ("dish", "thermos"), range(2)):
        np.save(data / f"{person}_{label}_{index}.npy", rng.uniform(10, 20, (20, 12)))

    result = run_cli("init", project, "--data", data)
    assert result.exit_code == 2 and not project.exists()
    assert result.stderr.splitlines()[1:3] == ["  name1: ann (4), bo (4)", "  name2: dish (4), thermos (4)"]

    result = run_cli("init", project, "--data", data, "--labels", "name2", "--read", "streams=2")
    options = yaml.safe_load((project / "params.yaml").read_text())["datasets"]["custom"]["preprocess"]
    assert result.stdout.startswith("Labels come from name2: dish (4), thermos (4)")
    assert (options["read"], list(options["groups"])) == ({"streams": 2}, ["name1"])


@pytest.mark.parametrize("antenna_pairs", [[(0, 1), (2, 0)], [(1, 2)]])
def test_scan_names_option_for_varying_antennas_and_then_evaluates_all_packets(tmp_path, antenna_pairs):
    read = ReadOptions(group="2x1x30 antennas 0,2", antennas=(0, 2))
    guard = save_guard(tmp_path / "guard", layout=(2, 30), read=read)
    timestamps = np.arange(64) * PACKET_INTERVAL_US
    records = map(make_intel_record, make_random_csi(64, 2, 1, 30), timestamps, cycle(antenna_pairs))
    (tmp_path / "a.dat").write_bytes(b"".join(records))

    result = run_cli("scan", guard, tmp_path / "a.dat")
    assert result.exit_code == 2 and "merge_antennas=true" in result.stderr

    result = run_cli("scan", guard, tmp_path / "a.dat", "--json", "--read", "merge_antennas=true")
    assert result.exit_code == 0
    assert [record["start"] for record in parse_json_lines(result)] == [0, 16, 32, 48]
