"""The stage that lets `dvc push` upload the outputs that hold CSI.

dvc.yaml marks those outputs `push: false`, and that flag cannot be a parameter. A remote stores files by
content, so pushing an identical copy makes the originals available to `dvc pull`.
"""

import shutil
from pathlib import Path

from noifi.core.files import write_bytes, write_directory_atomically
from stages.common.options import ATTACKS, GUARD_DIRECTORY, PARAMS, RAW, WINDOWS, ParamsFile
from stages.common.params import read_params


def share(params_file: ParamsFile = PARAMS) -> None:
    """Copy the download, windows, attacks and guard to data/push-true if `push_data` is true."""
    push_data = read_params(params_file).push_data
    with write_directory_atomically(Path(f"data/push-{str(push_data).lower()}")) as directory:
        for source in RAW, WINDOWS, ATTACKS, GUARD_DIRECTORY:
            if push_data:
                shutil.copytree(source, directory / source.name, copy_function=shutil.copyfile)
            else:
                # DVC does not restore an empty directory.
                write_bytes(directory / source.name / "empty", b"")
