"""The papers' claims, each as one measured metric and the bound that it must satisfy."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import t as student_t

Metric = Callable[[pd.DataFrame], float]


class Claim(NamedTuple):
    text: str
    source: str
    """The name of a study, or `run/table` for a table in docs/results."""
    metric_label: str
    compute_metric: Metric
    """Applied to the rows of one seed."""
    bound: float
    is_upper_bound: bool = False
    """If true, `bound` is an upper bound. Otherwise it is a lower bound."""
    setting: str = ""
    """The sampler and the budget of the run."""
    follows_protocol: bool = True
    """False if the run's data, sampler or budget is not the paper's, so that it cannot decide the claim."""


def _make_aggregate(column: str, query: str = "", aggregation: str = "mean") -> Metric:
    """Return the metric that applies `aggregation` to `column` over the rows matching `query`."""
    return lambda table: (table.query(query) if query else table)[column].agg(aggregation)


def _make_difference(column: str, query: str, baseline_query: str, aggregation: str = "mean") -> Metric:
    """Return the metric: the mean of `column` over `query` minus its `aggregation` over `baseline_query`."""
    compute_value = _make_aggregate(column, query)
    compute_baseline = _make_aggregate(column, baseline_query, aggregation)
    return lambda table: compute_value(table) - compute_baseline(table)


def _make_ratio(column: str, query: str, baseline_query: str, aggregation: str = "mean") -> Metric:
    """Like `_make_difference`, but divide by the baseline."""
    compute_value = _make_aggregate(column, query)
    compute_baseline = _make_aggregate(column, baseline_query, aggregation)
    return lambda table: compute_value(table) / compute_baseline(table)


# Query fragments. Those that end in "and" are prefixes.
_DAE = "detector == 'noifi-paper'"
_SMALL_SAMPLE_DAE = f"variant == 'sweep' and eps == 0.1 and {_DAE}"
_UNET = "detector == 'noifi'"
_TABLE2_ATTACKS = "attack in ('fgsm', 'bim', 'pgd', 'uap') and negative == 'permuted' and "
_SIMPLEVITFI_MODEL = "model == 'simplevitfi'"
_BASELINE_MODELS = "model in ('lenet', 'resnet-18', 'gru')"
_PAPER_WINDOW = "window == 'paper' and "
# fmt: off
NOIFI_CLAIMS = [
    Claim("Permuting an attack moves its features more than permuting benign noise does (Fig. 2a)", "pca", "AUROC", _make_aggregate("auroc", "view == 'true noise'"), 0.95, setting="True noise, eps 0.05", follows_protocol=False),
    Claim("The same is true of the noise that the DAE extracts (Fig. 2b)", "pca", "AUROC", _make_aggregate("auroc", "view == 'sampled noise' and sampler == 'bottleneck'"), 0.95, setting="DAE, eps 0.05", follows_protocol=False),
    Claim("White-box BIM and PGD always succeed (Table 1)", "robofisense/attacks", "Least success", _make_aggregate("success", "attack in ('bim', 'pgd') and access == 'white'", "min"), 1, setting="eps 0.15"),
    Claim("Black-box attacks succeed on at least 86% (Table 1)", "robofisense/attacks", "Least success", _make_aggregate("success", "access == 'black'", "min"), 0.86, setting="eps 0.15"),
    Claim("AUROC is 0.993 or more for each attack (Table 2)", "robofisense/detection", "Least AUROC", _make_aggregate("auroc", _TABLE2_ATTACKS + _DAE, "min"), 0.993, setting="DAE of 50 epochs, eps 0.15", follows_protocol=False),
    Claim("The same for `noifi-one-pass`", "robofisense/variant_detection", "Least AUROC", _make_aggregate("auroc", "variant == 'unet'", "min"), 0.993, setting="U-Net, eps 0.15", follows_protocol=False),
    Claim("Recall is 1.43 times NoiSec's (the means in Table 2)", "robofisense/detection", "Ratio", _make_ratio("recall", _TABLE2_ATTACKS + _DAE, _TABLE2_ATTACKS + "detector == 'noisec'"), 1.43, setting="DAE of 50 epochs, eps 0.15", follows_protocol=False),
    Claim("Detection of BIM survives impulses and bursts (Fig. 6, on UT-HAR)", "robofisense/detection", "Least AUROC", _make_aggregate("auroc", f"{_DAE} and attack == 'bim' and access == 'white' and negative in ('impulse', 'burst')", "min"), 0.979, setting="DAE of 50 epochs, eps 0.15", follows_protocol=False),
    Claim("The DAE is a better sampler than DCT and LPF (Fig. 7)", "robofisense/variant_detection", "Lead in AUROC", _make_difference("auroc", _SMALL_SAMPLE_DAE, "variant in ('sampler: dct', 'sampler: lpf')"), 0, setting="DAE of 50 epochs, DCT, LPF, eps 0.1", follows_protocol=False),
    Claim("On speech, AUROC is at least 0.898 (Fig. 8)", "modalities", "Mean AUROC", _make_aggregate("auroc", _DAE), 0.898, setting="DAE, eps 0.05", follows_protocol=False),
    Claim("Time is mostly representation (Fig. 9)", "module-time", "Its fraction at N = 5", lambda table: _make_aggregate("representation_ms", "n_rand == 5")(table) / _make_aggregate("total_ms", "n_rand == 5")(table), 0.5, setting="DAE; no attack"),
    Claim("A window takes under 100 ms (10 ms on a GPU)", "module-time", "ms at N = 5, eager PyTorch", _make_aggregate("total_ms", "n_rand == 5", "max"), 100, is_upper_bound=True, setting="DAE; no attack"),
    Claim("AdaptivePGD succeeds less often as its stealth weight grows (Fig. 10a)", "adaptive", "Fall from w = 0 to 100", _make_difference("success", "weight == 0", "weight == 100"), 0, setting="U-Net, eps 0.05 to 0.15", follows_protocol=False),
    Claim("Its successful attacks are still detected (Fig. 10b)", "adaptive", "Mean AUROC", _make_aggregate("auroc"), 0.95, setting="U-Net, eps 0.05 to 0.15", follows_protocol=False),
    Claim("HopSkipJump is too slow for real time (section 5.4.3)", "attack-cost", "ms per window", _make_aggregate("ms", "attack == 'hopskipjump'"), 1000, setting="eps 0.05; no sampler"),
    Claim("So is Square", "attack-cost", "ms per window", _make_aggregate("ms", "attack == 'square'"), 1000, setting="eps 0.05; no sampler"),
    Claim("Features separate attacks better than raw noise does (Figs. 11 to 14)", "tsne", "Lead in accuracy", _make_difference("separable_in_plane", "view == 'features'", "view == 'raw noise'"), 0, setting="U-Net, eps 0.05", follows_protocol=False),
    Claim("White-box detection is stable across N (Fig. 15)", "outliers", "Widest range of AUROC", lambda table: table.query("access == 'white'").groupby("outlier")["auroc"].agg(np.ptp).max(), 0.05, is_upper_bound=True, setting="U-Net, eps 0.05", follows_protocol=False),
    Claim("MED is ahead of OCSVM (Table 6)", "robofisense/variant_detection", "Lead in AUROC", _make_difference("auroc", _SMALL_SAMPLE_DAE, "variant == 'outlier: ocsvm'"), 0, setting="DAE of 50 epochs, eps 0.1", follows_protocol=False),
    Claim("NoiFi works with a ResNet-34 too (Fig. 16)", "resnets", "White-box AUROC", _make_aggregate("auroc", f"{_UNET} and access == 'white'"), 0.95, setting="U-Net, eps 0.05", follows_protocol=False),
]
SIMPLEVITFI_CLAIMS = [
    Claim("It has the fewest parameters of the four models (Fig. 5)", "inference", "Ratio to the smallest other", _make_ratio("parameters", _PAPER_WINDOW + _SIMPLEVITFI_MODEL, _PAPER_WINDOW + _BASELINE_MODELS, "min"), 1, is_upper_bound=True),
    Claim("At 4 x 242 x 2000 it is the fastest (Fig. 5)", "inference", "Time over the fastest other's", _make_ratio("ms", _PAPER_WINDOW + _SIMPLEVITFI_MODEL, _PAPER_WINDOW + _BASELINE_MODELS, "min"), 1, is_upper_bound=True),
    Claim("It identifies people with 95% accuracy", "models", "Accuracy, random split", _make_aggregate("accuracy", _SIMPLEVITFI_MODEL), 0.95),
    Claim("That is about 10 points more than LeNet, ResNet-18 and a GRU", "models", "Lead over the best", _make_difference("accuracy", _SIMPLEVITFI_MODEL, _BASELINE_MODELS, "max"), 0.1),
    Claim("It trains with Adam and a weight decay of 0.1 (Table 3), read literally", "optimisers", "Accuracy", _make_aggregate("accuracy", "optimiser == 'adam'"), 0.9),
    Claim("On phase, no model gets much above 25% (Fig. 7)", "phase", "Best accuracy", _make_aggregate("accuracy", "signal == 'phase'", "max"), 0.3, is_upper_bound=True),
    Claim("Learnable positions are more accurate than sin-cos (Fig. 2a)", "positions", "Lead", _make_difference("accuracy", "positions == 'learnable'", "positions == 'sincos'"), 0),
    Claim("They are also faster (Fig. 2b)", "positions", "ms saved", _make_difference("ms", "positions == 'sincos'", "positions == 'learnable'"), 0),
    Claim("Fine-tuning beats fresh training on a little new data (section 4.6)", "incremental", "Lead", _make_difference("accuracy", "training == 'incremental'", "training == 'fresh'"), 0),
]
# fmt: on


def evaluate_claim(claim: Claim, values: np.ndarray) -> tuple[str, str]:
    """Return the formatted mean of `values` (one per seed) and the verdict on `claim`.

    With several seeds, the claim holds only if the entire 95% t interval satisfies `claim.bound`.
    """
    mean = values.mean()
    text = f"{mean:.3f}" if abs(mean) < 10 else f"{mean:,.0f}"
    half_width = 0.0
    if len(values) > 1:
        half_width = student_t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5
        text += f" ({mean - half_width:.3f} to {mean + half_width:.3f})"
    within_bound = [
        endpoint <= claim.bound if claim.is_upper_bound else endpoint >= claim.bound
        for endpoint in (mean - half_width, mean + half_width)
    ]
    if all(within_bound):
        return text, "holds"
    return text, "undecided" if any(within_bound) else "does not hold"


def build_claims_table(paper: str) -> list[dict[str, object]]:
    """Return one record per claim of `paper` ("noifi" or "simplevitfi"), from the committed results."""
    records: list[dict[str, object]] = []
    for claim in {"noifi": NOIFI_CLAIMS, "simplevitfi": SIMPLEVITFI_CLAIMS}[paper]:
        run, _, table_name = claim.source.partition("/")
        is_study = not table_name
        directory = f"../studies/results/{run}" if is_study else f"results/{run}"
        table = pd.read_csv(Path("docs", directory, f"{table_name or 'cells'}.csv"))
        run_link = f"[`{run}`]({directory})"
        if is_study:
            dataset = table["dataset"][0]
            table = table[table["dataset"] == dataset]
            run_link += f" on `{dataset}`"
        seed_tables = [group for _, group in table.groupby("seed")] if "seed" in table else [table]
        values = np.array([claim.compute_metric(seed_table) for seed_table in seed_tables])
        value_text, verdict = evaluate_claim(claim, values)
        if not claim.follows_protocol:
            verdict = f"off protocol: bound {'met' if verdict == 'holds' else 'missed'}"
        records.append(
            {
                "Claim": claim.text,
                **({"Sampler, budget": claim.setting} if claim.setting else {}),
                "Ours": f"{claim.metric_label}: {value_text}",
                "Bound": f"{'at most' if claim.is_upper_bound else 'at least'} {claim.bound:g}",
                "Run": run_link,
                "Verdict": verdict,
            }
        )
    return records
