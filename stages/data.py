"""The stages that read a published data set or the user's own recordings."""

from pathlib import Path
from typing import Annotated

from typer import Option

from noifi.core.files import write_directory_atomically
from noifi.data.source import bind_source_step
from noifi.data.windowing.store import store_windows
from noifi.experiment.config import Options
from stages.common.options import PARAMS, RAW, WINDOWS, Output, ParamsFile
from stages.common.params import read_params


def download(params_file: ParamsFile = PARAMS, output: Output = RAW) -> None:
    """Fetch and verify the data set, or simulate it."""
    params = read_params(params_file)
    write_raw_data(output, params.dataset, Path(params.recordings), params.data.download)


def preprocess(
    params_file: ParamsFile = PARAMS,
    raw: Annotated[Path, Option(help="Input: the files from `download`.", exists=True)] = RAW,
    output: Output = WINDOWS,
) -> None:
    """Cut the recordings into windows, and split them into train, validation, calibration and test."""
    params = read_params(params_file)
    write_windows(
        output, raw, params.dataset, Path(params.recordings), params.data.preprocess, params.split_seed
    )


def write_raw_data(output: Path, dataset: str, recordings: Path, options: Options) -> None:
    with write_directory_atomically(output) as directory:
        bind_source_step(dataset, "download", options)(directory, recordings)


def write_windows(
    output: Path, raw: Path, dataset: str, recordings: Path, options: Options, split_seed: int
) -> None:
    store_windows(
        dataset, bind_source_step(dataset, "preprocess", options)(raw, recordings), output, split_seed
    )
