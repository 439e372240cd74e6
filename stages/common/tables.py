"""Read the tables of outcomes and scores that stages exchange."""

from pathlib import Path

import numpy as np
import pandas as pd


def read_table(file: Path) -> pd.DataFrame:
    text_columns = dict.fromkeys(("name", "attack", "access", "attacker", "status", "recording"), str)
    # Only empty cells are missing values, since an attack may be named `null`.
    return pd.read_csv(
        file, dtype={"score": np.float32, **text_columns}, keep_default_na=False, na_values=[""]
    )
