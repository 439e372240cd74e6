"""RoboFiSense: eight motions of a robot arm, captured with Nexmon at 80 MHz (Zandi et al., 2023)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from noifi.core.errors import NoifiError
from noifi.data.fetching.digests import Digest
from noifi.data.fetching.local_files import list_visible_files
from noifi.data.fetching.published import download_repository
from noifi.data.formats.pickled_arrays import as_array, load_pickle
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors
from noifi.data.windowing.holdout import Names, hold_out_groups

CLASSES = ("Arc", "Elbow", "Rectangle", "Silence", "SLFW", "SLRL", "SLUD", "Triangle")
_DIRECTORY = "RoboFiSense Dataset"
# The columns that the dataset's authors remove.
_EXCLUDED_COLUMNS = np.r_[0:5, 115:121, 122:132, 253:256]


def _validate_sniffer(sniffer: object) -> object:
    if sniffer not in (0, 1) and not re.fullmatch(r"\d{1,3}(\.\d{1,3}){3}", str(sniffer)):
        raise ValueError("expected 0, 1 or a receiver's IP address, such as 192.168.50.111")
    return sniffer


Sniffer = Annotated[Literal[0, 1] | str, BeforeValidator(_validate_sniffer)]


def download(
    raw: Path,
    recordings: Path,
    *,
    url: str = "https://github.com/SiamiLab/RoboFiSense.git",
    commit: str = "7cc84af1229b62d48f82392d1fed1422f3c9223b",
    digest: Digest | None = "sha256:e5a3b0a282fe8fd70d722d14ece112c4f03b54eb0ae367b2fd5a210ddbdd2bf4",
) -> None:
    download_repository(
        "robofisense", raw, recordings, url, commit, [f"{_DIRECTORY}/Loc*/*/V*/*.cmplx"], digest
    )


def preprocess(
    raw: Path,
    recordings: Path,
    *,
    sniffer: Sniffer = 0,
    padding: Annotated[int, Field(ge=0)] = 64,
    hold_out: Names = (),
) -> Collection:
    """Load the amplitudes of `sniffer` as one window (1, subcarrier, packet) per file.

    `sniffer` is a receiver's IP address, or an index into each file's list of receivers. The order of that
    list varies between files, so an index mixes both receivers, as the NoiFi authors' loader does.

    The 232 subcarriers get `padding` zero rows on each side. The default gives the NoiFi paper's square
    input. `hold_out` lists locations (Loc1 to Loc4) or speeds (V1 to V3) for the test split.
    """
    files = {file.relative_to(raw / _DIRECTORY).as_posix(): file for file in list_visible_files(raw)}
    groups = {name: {"location": file.parts[-4], "speed": file.parts[-2]} for name, file in files.items()}

    def iter_recordings() -> Iterator[Recording]:
        for name, file in files.items():
            with add_path_to_errors(file):
                amplitude = np.abs(as_array(_select_receiver(load_pickle(file), sniffer)["complex_csi"]))
                selected_amplitude = np.delete(amplitude, _EXCLUDED_COLUMNS, axis=1).T
                window = np.pad(selected_amplitude, ((padding, padding), (0, 0)))[None]
            yield Recording(name, file.parents[1].name, [window])

    return hold_out_groups(Collection(CLASSES, iter_recordings()), groups, hold_out)


def _select_receiver(receivers: list[dict[str, Any]], sniffer: int | str) -> dict[str, Any]:
    """Return the entry of `receivers` at index `sniffer`, or the one whose `collector_ip` is `sniffer`."""
    if isinstance(sniffer, int):
        return receivers[sniffer]
    addresses = [receiver["collector_ip"] for receiver in receivers]
    if sniffer not in addresses:
        raise NoifiError(
            f"sniffer: no receiver has the address {sniffer} (available: {', '.join(sorted(addresses))})"
        )
    return receivers[addresses.index(sniffer)]


METHOD = Source(download, preprocess)
