"""Saving and loading guards.

tests/fixtures holds one guard per format version, fitted on synthetic windows. Never regenerate them.
"""

import hashlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from tiny import make_windows

from noifi import Guard, NoifiError
from noifi.data.recipe import WindowTiming
from noifi.guard.evaluation import evaluate_verdict

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "guard-v1"
FORMAT_1_EXPECTED = json.loads(FORMAT_1_DIRECTORY.with_suffix(".json").read_text())
WINDOWS = make_windows(6, 99)[0]
FORMAT_2_DIRECTORY = FORMAT_1_DIRECTORY.with_name("guard-v2")
FORMAT_3_DIRECTORY = FORMAT_1_DIRECTORY.with_name("guard-v3")
pytestmark = pytest.mark.filterwarnings("ignore:.*no second opinion")


@pytest.fixture
def guard_directory(tmp_path):
    return shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "guard")


def write_manifest(path, metadata):
    """Write `metadata` to `path` with a recomputed checksum."""
    metadata = {key: value for key, value in metadata.items() if key != "checksum"}
    checksum = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode()).hexdigest()
    path.write_text(json.dumps(metadata | {"checksum": checksum}))


def test_format_1_fixture_gives_stored_verdicts():
    with pytest.warns(UserWarning, match="has no second opinion and no input checks"):
        guard = Guard.load(FORMAT_1_DIRECTORY)

    verdict = guard.check(WINDOWS)

    assert (guard.classes, guard.recipe.length) == (["fall", "walk", "wave"], 32)
    assert guard.calibration.threshold == pytest.approx(FORMAT_1_EXPECTED["threshold"])
    assert verdict.label.tolist() == FORMAT_1_EXPECTED["label"]
    np.testing.assert_allclose(verdict.score, FORMAT_1_EXPECTED["score"], atol=2e-3)
    assert verdict.trusted.all() and guard.dispute_threshold is None


def test_format_2_fixture_gives_stored_verdicts_after_round_trip(tmp_path):
    expected = json.loads(FORMAT_2_DIRECTORY.with_suffix(".json").read_text())
    Guard.load(FORMAT_2_DIRECTORY).save(tmp_path)

    for guard in Guard.load(FORMAT_2_DIRECTORY), Guard.load(tmp_path):
        verdict = guard.check(np.array(expected["windows"], np.float32))
        assert [guard.calibration.threshold, guard.dispute_threshold] == pytest.approx(expected["thresholds"])
        assert (verdict.label.tolist(), verdict.status.tolist()) == (expected["label"], expected["status"])
        np.testing.assert_allclose(verdict.score, expected["score"], atol=2e-3)


def test_format_3_fixture_gives_stored_verdicts_after_round_trip(tmp_path):
    expected = json.loads(FORMAT_3_DIRECTORY.with_suffix(".json").read_text())
    timing = WindowTiming(*np.array([expected["packet_counts"], expected["durations"]], float))
    Guard.load(FORMAT_3_DIRECTORY).save(tmp_path)

    for guard in Guard.load(FORMAT_3_DIRECTORY), Guard.load(tmp_path):
        verdict = guard.check_canonical_windows(np.array(expected["windows"], np.float32), timing=timing)
        for name in "label", "opinion_label", "status", "reason":
            assert getattr(verdict, name).tolist() == expected[name]
        np.testing.assert_allclose(verdict.score, expected["score"], atol=2e-3)
        assert guard.config.provenance.model_dump() == expected["provenance"]
    assert Guard.load(FORMAT_3_DIRECTORY).checksum == expected["checksum"]


def test_verdict_names_deciding_check_with_its_value_and_limit():
    expected = json.loads(FORMAT_2_DIRECTORY.with_suffix(".json").read_text())
    guard = Guard.load(FORMAT_2_DIRECTORY)

    verdict = guard.check(np.array([*expected["windows"], np.zeros((1, 16, 32))], np.float32))

    assert verdict.reason.tolist() == ["", "second_opinion", "detector", "level", "frozen", "invalid_values"]
    assert verdict.reason_limit[1:5].tolist() == pytest.approx([-0.6, guard.calibration.threshold, 4.5, 0.2])
    assert (verdict.reason_value[1:5] > verdict.reason_limit[1:5]).all()
    assert verdict.reason_value[1] == verdict.disagreement_margin[1]
    assert verdict.reason_value[4] == verdict.ood_features[4, 0]
    assert np.isnan([verdict.reason_value[[0, 5]], verdict.reason_limit[[0, 5]]]).all()
    assert verdict.opinion_label[[0, 5]].tolist() == [verdict.label[0], -1]
    logits = guard._runtime.run(np.array(expected["windows"], np.float32), 0)["logits"]
    np.testing.assert_allclose(verdict.confidence, [*softmax(logits, axis=1).max(1), np.nan], rtol=1e-5)


def test_checksum_matches_manifest_and_changes_with_recalibration(tmp_path):
    guard = Guard.load(FORMAT_2_DIRECTORY)
    loaded_checksum = guard.checksum
    guard.recalibrate(make_windows(99, 5)[0], calibrate_on="clean")
    unsaved_checksum = guard.checksum
    guard.save(tmp_path)

    assert loaded_checksum == json.loads((FORMAT_2_DIRECTORY / "guard.json").read_text())["checksum"]
    assert unsaved_checksum == json.loads((tmp_path / "guard.json").read_text())["checksum"]
    assert Guard.load(tmp_path).checksum == guard.checksum == unsaved_checksum != loaded_checksum


def test_evaluation_counts_errors_among_trusted_labels():
    expected = json.loads(FORMAT_2_DIRECTORY.with_suffix(".json").read_text())
    verdict = Guard.load(FORMAT_2_DIRECTORY).check(np.array(expected["windows"], np.float32))

    evaluation = evaluate_verdict(verdict, [2, 1, 1, 0, -1])

    assert (evaluation.accuracy, evaluation.coverage, evaluation.trusted_error) == (0.6, 0.2, 1.0)
    assert "error among trusted labels 100.0% (1 of 1), alarms 60.0% (3 of 5)" in str(evaluation)
    with pytest.raises(NoifiError, match="labels: expected 5 class indices"):
        evaluate_verdict(verdict, [0, 1])


def test_recalibrate_adds_ood_checks_to_format_1_guard(guard_directory):
    guard = Guard.load(guard_directory)
    guard.recalibrate(make_windows(99, 5)[0])
    guard.save(guard_directory)

    with pytest.warns(UserWarning, match="no second opinion, so"):
        assert set(Guard.load(guard_directory).check(4 * WINDOWS).status) == {"foreign"}


def test_recalibrate_regenerates_coloured_noise_or_warns():
    guard = Guard.load(FORMAT_2_DIRECTORY)
    new_windows = make_windows(110, 5)[0]
    assert len(guard.calibration.benign_scores["coloured"]) == 120

    guard.recalibrate(new_windows)
    assert len(guard.calibration.benign_scores["coloured"]) == 110

    del guard.artifacts["spectra.npy"]
    with pytest.warns(UserWarning, match="cannot generate coloured noise"):
        guard.recalibrate(new_windows[:100])
    assert [len(guard.calibration.benign_scores[noise_type]) for noise_type in ("clean", "coloured")] == [
        100,
        110,
    ]


def test_format_1_detector_can_be_deserialized(trained_classifier_data):
    from noifi.detectors.contract import deserialize_detector

    detector = deserialize_detector(
        Guard.load(FORMAT_1_DIRECTORY).artifacts["detector.safetensors"], trained_classifier_data.classifier
    )

    np.testing.assert_allclose(detector.compute_scores(WINDOWS, 0), FORMAT_1_EXPECTED["score"], atol=2e-3)


def test_format_2_robust_classifier_can_be_deserialized():
    from noifi.guard.robust_classifier import deserialize_robust_classifier

    robust_classifier = deserialize_robust_classifier(
        Guard.load(FORMAT_2_DIRECTORY).artifacts["opinion.safetensors"]
    )

    assert robust_classifier.predict(WINDOWS).tolist() == FORMAT_1_EXPECTED["label"]


def test_scan_runs_without_training_dependencies(tmp_path):
    np.save(tmp_path / "capture.npy", np.concatenate(list(WINDOWS[:, 0]), axis=1).T)
    program = f"""
import sys
for package in "torch dvc pandas scipy sklearn matplotlib tqdm yaml onnx safetensors jinja2".split():
    sys.modules[package] = None
from noifi.cli import app
app(["scan", {str(FORMAT_1_DIRECTORY)!r}, {str(tmp_path / "capture.npy")!r}, "--json"])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    scores = [json.loads(line)["score"] for line in result.stdout.splitlines()]
    assert scores == pytest.approx(FORMAT_1_EXPECTED["score"], abs=2e-3), result.stderr


@pytest.mark.parametrize(
    ("pattern", "corrupt_content", "message"),
    [
        ("*.onnx", lambda content: content[:-9], "graph.onnx is corrupt"),
        ("*.onnx", None, "graph.onnx is missing"),
        ("guard.json", None, "not a saved guard"),
        ("guard.json", lambda content: content[:99], "guard.json is corrupt"),
        (
            "guard.json",
            lambda content: content.replace(b'"rate": 0.01', b'"rate": 0.5'),
            "corrupt or was edited",
        ),
        (
            "guard.json",
            lambda content: content.replace(b'_version": 1', b'_version": 99'),
            "version 99; upgrade",
        ),
    ],
)
def test_load_reports_corrupt_or_missing_file(guard_directory, pattern, corrupt_content, message):
    (file,) = guard_directory.glob(pattern)
    if corrupt_content:
        file.write_bytes(corrupt_content(file.read_bytes()))
    else:
        file.unlink()

    with pytest.raises(NoifiError, match=message):
        Guard.load(guard_directory)


@pytest.mark.parametrize("renames_before_kill", [0, 1, 2])
def test_interrupted_save_preserves_previous_guard(guard_directory, renames_before_kill):
    program = f"""
import itertools, os, pathlib, noifi
guard = noifi.Guard.load({str(guard_directory)!r})
guard.artifacts["detector.safetensors"] += b"new"
replace = pathlib.Path.replace
remaining_renames = itertools.count({renames_before_kill}, -1)
pathlib.Path.replace = lambda *paths: replace(*paths) if next(remaining_renames) else os._exit(9)
guard.save({str(guard_directory)!r})
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9

    reloaded_guard = Guard.load(guard_directory)
    assert reloaded_guard.artifacts == Guard.load(FORMAT_1_DIRECTORY).artifacts
    reloaded_guard.save(guard_directory)
    assert len(list(guard_directory.glob("*.safetensors"))) == 1


def test_save_rejects_directory_with_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated")

    with pytest.raises(NoifiError, match="contains other files"):
        Guard.load(FORMAT_1_DIRECTORY).save(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_load_and_save_reject_file_path(guard_directory):
    with pytest.raises(NoifiError, match="pass the guard's directory"):
        Guard.load(guard_directory / "guard.json")
    with pytest.raises(NoifiError, match="saved as a directory"):
        Guard.load(guard_directory).save(guard_directory / "guard.json")


@pytest.mark.parametrize(
    "edit",
    [
        {"files": []},
        {"calibration": None},
        {"calibration": {"rate": 0.01, "benign_scores": {}}},
        {"calibration": {"rate": 0.01, "benign_scores": {"clean": ["high"]}}},
        {"classes": ["one"]},
        {"layout": {"shape": [1, 16, 32], "order": [0, 7, 2]}},
        {"layout": {"shape": [2, 8, 32], "order": [0, 1, 2]}},
        {"recipe": {"layout": [3, 30], "mode": "sliding", "length": 32}},
        {"disputes": None},
        {"input_limits": {"level": 1}},
    ],
    ids=str,
)
def test_load_rejects_malformed_manifest_with_valid_checksum(tmp_path, edit):
    manifest = shutil.copytree(FORMAT_2_DIRECTORY, tmp_path / "guard") / "guard.json"
    write_manifest(manifest, json.loads(manifest.read_text()) | edit)

    with pytest.raises(NoifiError, match=r"guard\.json is corrupt: (?!checksum mismatch)"):
        Guard.load(manifest.parent)


def test_format_1_migration_drops_obsolete_calibration_keys(guard_directory):
    manifest = guard_directory / "guard.json"
    metadata = json.loads(manifest.read_text())
    metadata["calibration"]["value_range"] = [0.0, 40.0]
    write_manifest(manifest, metadata)

    assert Guard.load(guard_directory).calibration.threshold == pytest.approx(FORMAT_1_EXPECTED["threshold"])


@pytest.mark.skipif(sys.platform == "win32", reason="cannot lock a directory")
def test_concurrent_saves_and_loads_are_consistent(tmp_path):
    guards = Guard.load(FORMAT_1_DIRECTORY), Guard.load(FORMAT_2_DIRECTORY)

    def save_and_load(iteration):
        guards[iteration % 2].save(tmp_path / "guard")
        return Guard.load(tmp_path / "guard").artifacts

    with ThreadPoolExecutor(6) as pool:
        for artifacts in pool.map(save_and_load, range(18)):
            assert artifacts in (guards[0].artifacts, guards[1].artifacts)
