"""Each measure, through a study, on data where the expected effect is large."""

import pandas as pd
import pytest

import noifi.compute.device

pytestmark = pytest.mark.xdist_group("studies")
WHITE_BIM = "attacks={paper: {bim: {access: [white]}}}"
# A large budget, and a denoiser trained for it, separate the attacks widely from their controls.
STRONG_ATTACK = [WHITE_BIM, "eps=0.3", "samplers.unet={steps: 200, sigma: 0.4}", "data.sample.attacked=30"]


def check_pca(table):
    assert table.set_index("view").loc["true noise", "auroc"] > 0.75


def check_tsne(table):
    assert table.set_index("view").loc["features", "separable"] > 0.65


def check_noise(table):
    assert table.set_index("noise").loc["clean", "auroc"] > 0.8


def check_outliers(table):
    assert table["auroc"].min() > 0.7


def check_adaptive(table):
    assert table["success"].min() >= 0.5


def check_attack_cost(table):
    assert table["queries"].tolist() == [1, 7]


def check_module_time(table):
    assert table["total_ms"][0] > table["representation_ms"][0] > 0


def check_impersonation(table):
    unguarded, detector_alone, guarded = table["passes"]
    assert unguarded >= detector_alone >= guarded
    assert unguarded > guarded


def check_inference(table):
    assert table["parameters"][0] == 3 * 128 * (12 + 128 + 2) + 129 * 8


def check_incremental(table):
    first_losses = table.set_index("training")["first_loss"]
    assert first_losses["incremental"] < 0.8 * first_losses["fresh"]


# For each study: its overrides, its number of table rows, and the check of its table.
STATISTICAL_CASES = {
    "pca": (["sampler=unet", *STRONG_ATTACK], 2, check_pca),
    "tsne": (STRONG_ATTACK, 2, check_tsne),
    "noise": (["detector=noifi", *STRONG_ATTACK], 14, check_noise),
    "outliers": (["outlier=med,knn", "n_rand=2", *STRONG_ATTACK], 2, check_outliers),
    "adaptive": (["eps=0.3", "weight=0,1e-3", "windows=8", "steps=12"], 2, check_adaptive),
    "impersonation": (["target=cnn-small", "windows=1", "eps=0.3"], 3, check_impersonation),
    "incremental": (["data.train.per_class=30", "target=cnn-small"], 2, check_incremental),
}
EXACT_CASES = {
    "attack-cost": (["attacks={paper: {fgsm: {}, pgd: {steps: 7}}}", "windows=2"], 2, check_attack_cost),
    "module-time": (["n_rand=2", "models.cnn.features=128"], 1, check_module_time),
    "inference": (["window=own", "model=gru"], 1, check_inference),
}


def run_case(run_studies, project, name, seed):
    overrides, row_count, check_table = (STATISTICAL_CASES | EXACT_CASES)[name]
    run_studies("run", name, f"-Sseed={seed}", *(f"-S{override}" for override in overrides))

    directory = project / "studies/results" / name
    table = pd.read_csv(directory / "table.csv")
    print(table.to_string())
    assert len(table) == row_count
    assert (directory / "figure.png").read_bytes().startswith(b"\x89PNG")
    check_table(table)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name in ("impersonation", "incremental") else [])
        for name in STATISTICAL_CASES | EXACT_CASES
    ],
)
def test_study_writes_expected_table_and_figure(study_project, run_studies, name):
    run_case(run_studies, study_project, name, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("use_bf16", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_statistical_checks_hold_for_any_seed_and_precision(
    fresh_project, run_studies, monkeypatch, seed, use_bf16
):
    # The workers are forked, and inherit the patch. A processor without bf16 emulates it.
    monkeypatch.setattr(noifi.compute.device, "has_native_bf16", lambda: use_bf16)

    for name in STATISTICAL_CASES:
        run_case(run_studies, fresh_project, name, seed)
