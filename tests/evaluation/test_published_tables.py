import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.claims import Claim, evaluate_claim
from benchmarks.tables import PAGES, update_tables

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_doc_tables_match_committed_metric_files(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text(encoding="utf-8")

    assert "<!-- table: " in text and update_tables(text) == text


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.2, 0.21, 0.22], "holds"), ([0.1, 0.2, 0.3], "undecided"), ([-0.01], "does not hold")],
)
def test_claim_holds_only_if_entire_interval_satisfies_bound(values, expected):
    assert evaluate_claim(Claim("", "", "", len, 0), np.array(values))[1] == expected


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", target_path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in headings]
