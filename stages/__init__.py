"""The pipeline's stages. Run one from the project's root: `python -m stages --help`."""

import sys
from pathlib import Path

# `dvc exp run --temp` and `--queue` work in a copy of the project. Without this line they would import
# the installed package, and DVC would record the results under the hash of the copy's code.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
