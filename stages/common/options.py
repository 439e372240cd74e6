"""The command-line options that several stages share, and the default paths of dvc.yaml."""

from pathlib import Path
from typing import Annotated

from typer import Option

PARAMS = Path("params.yaml")
RAW = Path("data/download")
WINDOWS = Path("data/windows")
MODELS = Path("data/models")
CLASSIFIER = MODELS / "classifier.safetensors"
GUARD_DIRECTORY = Path("data/guard")
SAMPLERS = Path("data/samplers")
ATTACKS = Path("data/attacks")
CLASSIFIER_SUMMARY = "_classifier"
BASELINE_DETECTORS = Path("data/detectors/baselines")
NOIFI_DETECTORS = Path("data/detectors/noifi")
BASELINE_SCORES = Path("data/baseline-scores")
SCORES = Path("data/scores")
AUDITS = Path("data/audits")

ParamsFile = Annotated[Path, Option("--params", help="Input: the parameters.", exists=True)]
Windows = Annotated[Path, Option(help="Input: the windows from `preprocess`.", exists=True)]
Classifier = Annotated[Path, Option(help="Input: the classifier from `harden`.", exists=True)]
GuardDirectory = Annotated[Path, Option("--guard", help="Input: the guard from `guard`.", exists=True)]
Samplers = Annotated[Path, Option(help="Input: the samplers from `train-samplers`.", exists=True)]
Attacks = Annotated[Path, Option(help="Input: the perturbations from `attack`.", exists=True)]
Detectors = Annotated[Path, Option(help="Input: the fitted detectors.", exists=True)]
Output = Annotated[Path, Option(help="Output: the file or directory to replace.")]
Jobs = Annotated[
    int | None, Option(min=1, help="Worker processes; by default as many as fit. Use 1 with a debugger.")
]
