from itertools import product

import numpy as np
import pytest

from noifi.core.errors import NoifiError
from noifi.data.custom.groups import extract_groups
from noifi.data.custom.label_sources import list_label_sources, select_label_source, suggest_groups
from noifi.data.custom.suggest import suggest_custom_options

ACTIVITIES = ["jump", "sit", "walk"]
OBJECTS = ["dish", "grater", "thermos"]
PEOPLE = ["ann", "bo"]


def expand_template(template, labels, groups):
    """Map each path of `template` to its (label, group). `{n}` is a repetition and `{serial}` is unique."""
    return {
        template.format(label=label, group=group, n=index, serial=1000 + serial): (label, group)
        for serial, (label, group, index) in enumerate(product(labels, groups, range(1, 5)))
    }


def infer_labels(directory, paths, selector=None):
    sources = list_label_sources(directory, paths, paths)
    source = select_label_source(sources, paths, selector)
    return source.labels, extract_groups(paths, suggest_groups(sources, source))


@pytest.mark.parametrize(
    ("template", "labels", "groups"),
    [
        ("{group}_{label}_{n}.npy", ACTIVITIES, PEOPLE),
        ("{label}-{group}-{n}.csv.gz", ACTIVITIES, PEOPLE),
        ("{group}_{label}{n}.npy", ACTIVITIES, PEOPLE),
        ("{group}_{label}_{n}.npy", ["sit_down", "stand_up", "walk"], PEOPLE),
        ("{label}_{group}_{n}.npy", ["sit_down", "sit_up", "walk"], PEOPLE),
        ("{group}_{label}_{n}.npy", ["sit_down", "stand_up", "lie_down"], PEOPLE),
        ("{group}/{label}_{n}.dat", ["Walking", "SitDown", "tennis"], PEOPLE),
        ("{group}_{label}/{n}.dat", ACTIVITIES, PEOPLE),
        ("{label}/{group}/log_{serial}.npy", ["FA", "GU", "WA"], ["s1", "s2", "s10"]),
        ("{group}/{label}/{n}.npy", OBJECTS, ["0301", "0302"]),
        ("{group}/{label}/{n}.npy", OBJECTS, ["2024-03-01", "2024-03-02"]),
        ("{group}/{label}/{n}.npy", OBJECTS, ["Subject 1", "Subject 2"]),
        ("user_{group}_{label}_{n}.npy", OBJECTS, ["1", "2"]),
        ("{label}/{group} {n}.dat", ["sit down", "zu Fuß"], ["monday", "friday"]),
        ("{group}/{label}/V{n}/capture.dat", ["Arc", "Elbow", "SLFW"], ["Loc1", "Loc2"]),
        ("{group}/csi_{label}_{n}.dat", ["a1", "a2", "a10"], ["60_rawdata", "90_rawdata"]),
        ("E1_{group}_C0{n}_{label}_T01.csv", ["A01", "A02"], ["S01", "S02"]),
        ("{label}/user_{group}_sample_1{n}_{label}_A.csv", ["bend", "lie down", "sitdown"], ["1", "2"]),
        ("train_amp/{label}/{label}{serial}.mat", ["box", "circle", "clean"], [None]),
        ("{label}/{n}.dat", ["metal_cup", "metal_pot", "glass_jar"], [None]),
        ("{label}/{n}.dat", ["01_walk", "02_run"], [None]),
        ("{label}/{n}.dat", ["p1", "p2"], [None]),
        ("D=2020-05-27_T=18-0{n}-1{n}--{label}.dat", OBJECTS, [None]),
    ],
)
def test_clearly_best_source_is_selected_and_others_become_groups(tmp_path, template, labels, groups):
    expected = expand_template(template, labels, groups)
    inferred_labels, inferred_groups = infer_labels(tmp_path, list(expected))
    assert inferred_labels == {path: label for path, (label, _) in expected.items()}
    for path, (_, group) in expected.items():
        assert group in (inferred_groups[path].values() or [None])


@pytest.mark.parametrize(
    ("template", "labels", "groups", "selector"),
    [
        ("{group}_{label}_{n}.npy", OBJECTS, PEOPLE, "name2"),
        ("{group}/{label}/{n}.npy", OBJECTS, PEOPLE, "directory2"),
        ("{group}_{label}/{n}.npy", OBJECTS, PEOPLE, "directory1.2"),
        ("{group}/{label}_{n}.dat", ["1", "2", "3"], PEOPLE, "name1"),
        ("{group}/{group}-{label}-1-{n}-r1.dat", ["1", "2", "3"], ["user1", "user2"], "name2"),
        ("{label}_{n}.dat", ["s1", "s2"], [None], "name1"),
        ("{group}A{label}T{n}.dat", ["1", "2"], ["S1", "S2"], r"A(?P<label>\d)"),
    ],
)
def test_ambiguous_sources_require_selector(tmp_path, template, labels, groups, selector):
    expected = expand_template(template, labels, groups)
    with pytest.raises(NoifiError, match="--labels"):
        infer_labels(tmp_path, list(expected))
    assert infer_labels(tmp_path, list(expected), selector)[0] == {
        path: label for path, (label, _) in expected.items()
    }


def test_error_lists_sources_with_class_counts(tmp_path):
    paths = list(expand_template("{group}_{label}_{n}.npy", OBJECTS, PEOPLE))
    with pytest.raises(NoifiError, match="unknown label source 'name9'") as error_info:
        infer_labels(tmp_path, paths, "name9")
    assert str(error_info.value).splitlines()[1:3] == [
        "  name1: ann (12), bo (12)",
        "  name2: dish (8), grater (8), thermos (8)",
    ]


def test_mixed_naming_conventions_require_selector(tmp_path):
    paths = [
        *expand_template("input_161219_{group}_{label}_{n}.csv", ACTIVITIES, PEOPLE),
        *expand_template("input_{label}_170308_{group}_0{n}.csv", ACTIVITIES, ["1405", "1410"]),
    ]
    with pytest.raises(NoifiError, match="--labels"):
        infer_labels(tmp_path, paths)


def test_uneven_directory_depth_is_aligned_at_either_end(tmp_path):
    for templates in ("{label}/{n}.dat", "{label}/s1/{n}.dat"), ("{label}/{n}.dat", "s1/{label}/{n}.dat"):
        expected = {}
        for template in templates:
            expected |= expand_template(template, ACTIVITIES, [None])
        assert infer_labels(tmp_path, list(expected))[0] == {
            path: label for path, (label, _) in expected.items()
        }


def test_group_values_shared_by_attributes_are_qualified():
    groups = extract_groups(
        ["1/1_ann.dat", "2/1_bo.dat"], {"day": r"^(?P<group>\d)", "room": r"/(?P<group>\d)"}
    )
    assert groups["2/1_bo.dat"] == {"day": "2", "room": "room=1"}


def test_label_column_read_option_is_kept_if_directories_repeat_it(tmp_path):
    rng = np.random.default_rng(0)
    header = ",".join([*(f"csi_{index}" for index in range(30)), "label"])
    for label, index in product(["sit", "walk"], range(8)):
        rows = [",".join([*map(str, row), label]) for row in rng.normal(20, 1, (20, 30))]
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{index}.csv").write_text("\n".join([header, *rows]))
    options, _ = suggest_custom_options(tmp_path, None, {"label_column": "label"})
    assert options["read"] == {"label_column": "label"}
