"""Code and params that are edited while `dvc repro` runs."""

import pytest
from projects import edit_params, run_command

pytestmark = pytest.mark.xdist_group("pipeline")
# A classifier whose import performs the edit, in the middle of its stage.
EDITING_MODEL = """
import os, pathlib
from noifi.models.lenet import LeNet as METHOD
if os.environ.get("DVC_STAGE") == "train@target":
    file = pathlib.Path({file!r})
    original = file.read_text()
    file.write_text(original.replace({old!r}, {new!r}))
    if {restore}:
        file.write_text(original)
"""


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            {"file": "src/noifi/models/editing.py", "old": "import", "new": "x", "restore": True},
            "error: src/noifi/models/editing.py changed while the stage ran",
        ),
        (
            {"file": "params.yaml", "old": "\nseed: 0", "new": "\nseed: 1", "restore": False},
            "error: seed changed while the stage ran",
        ),
        ({"file": "params.yaml", "old": "n_rand: 5", "new": "n_rand: 6", "restore": False}, None),
    ],
    ids=["module edited and restored", "param that the stage reads", "param of another stage"],
)
def test_stage_fails_only_if_its_dependency_is_edited(project, edit, message):
    (project / "src/noifi/models/editing.py").write_text(EDITING_MODEL.format(**edit))
    edit_params(project, {"target": "editing"})

    result = run_command(project, "dvc", "repro", "--single-item", "train@target", check=False)

    is_recorded = "editing" in (project / "dvc.lock").read_text()
    assert is_recorded == (result.returncode == 0) == (message is None)
    assert (message or "") in result.stderr


def test_metrics_reject_results_of_another_seed(project):
    edit_params(project, {"seed": 1})

    result = run_command(project, "dvc", "repro", "--single-item", "metrics", check=False)

    assert result.returncode != 0
    assert "error: seed changed after stage" in result.stderr
