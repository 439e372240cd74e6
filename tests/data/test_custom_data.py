from itertools import cycle, product
from pathlib import Path

import numpy as np
import pytest

from noifi.core.errors import NoifiError
from noifi.data.captures.read import read_capture
from noifi.data.custom.labels import list_file_names
from noifi.data.custom.suggest import suggest_custom_options
from noifi.data.recipe import Recipe
from tests.captures import builders

rng = np.random.default_rng(0)
NESTED_NAMES = [f"{label}/take {index}.npy" for label in ("sit", "zu Fuß") for index in range(4)]
FLAT_NAMES = [f"{person}_{label}.npy" for person in ("ann", "bo", "cy", "zoé") for label in ("sit", "walk")]
MANIFEST = [
    "file,label,group",
    *(f"{name},{name[:-4].split('_')[1]},{name.split('_')[0]}" for name in FLAT_NAMES),
]


def write_recordings(*names, packet_count=70, layout=(2, 6)):
    for name in names:
        file = Path("recordings", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, rng.uniform(10, 20, (packet_count + rng.integers(20), *layout)))


def write_file(name, text):
    Path("recordings", name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def run_stages(project):
    def download_and_preprocess(**options):
        project.download("custom")
        return project.preprocess("custom", **options)

    return download_and_preprocess


def test_class_directories_ignore_other_files(run_stages, project, capsys):
    write_recordings(*(f"my data/{name}" for name in NESTED_NAMES))
    for other_file in ("README.md", "my data/sit/notes.txt", "my data/sit/._take 0.npy", ".DS_Store"):
        write_file(other_file, "not a recording")
    dataset = run_stages()
    assert (dataset.classes, dataset.shape, dataset.antennas) == (["sit", "zu Fuß"], (1, 12, 64), 2)
    assert (
        "unrecognized or unlabelled files (2):\n  README.md\n  my data/sit/notes.txt"
        in capsys.readouterr().out
    )
    recipe = Recipe(**dataset.recipe)
    _, windows = recipe.cut_windows(
        read_capture(project.recordings / "my data" / NESTED_NAMES[5], recipe.read)
    )
    np.testing.assert_array_equal(windows[0], project.load_window(f"my data/{NESTED_NAMES[5]}"))


def test_added_or_modified_recording_changes_inventory(project):
    inventories = set()
    for names in (NESTED_NAMES, [], ["sit/new.npy"], ["sit/new.npy"]):
        write_recordings(*names)
        project.download("custom")
        inventories.add(Path("data/raw/inventory.txt").read_bytes())
    assert len(inventories) == 3


def test_split_directories_assign_splits(run_stages):
    write_recordings(*(f"Train/{name}" for name in NESTED_NAMES), "test/sit/a.npy", "test/zu Fuß/b.npy")
    assert run_stages().split("test").recordings.tolist() == ["test/sit/a.npy", "test/zu Fuß/b.npy"]


def test_pattern_assigns_labels_and_groups(run_stages, project):
    write_recordings(*FLAT_NAMES)
    dataset = run_stages(
        pattern=r"(?P<group>\w+)_(?P<label>\w+)", split_by="group", mode="resample", length=16
    )
    rows = project.read_window_table()
    assert (dataset.classes, dataset.shape) == (["sit", "walk"], (1, 12, 16))
    assert rows.groupby(rows.recording.str.split("_").str[0]).split.nunique().tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(MANIFEST).replace(",sit,", ",\uff53it\xa0,", 1),
        "\ufeff" + "\r\n".join(MANIFEST),
        "Our recordings;;\n;;\n" + "\n;;\n".join(MANIFEST).replace(",", ";"),
        "\n".join(MANIFEST).replace(",", "\t").replace("file\tlabel", "File \t LABEL"),
        "\n".join('"' + line.replace(",", '", "') + '",' for line in MANIFEST),
        "\n".join([MANIFEST[0], *(f".\\{line}" for line in MANIFEST[:0:-1])]).replace("é", "e\u0301"),
    ],
)
def test_manifest_dialects_yield_same_dataset(run_stages, project, text):
    write_recordings(*FLAT_NAMES)
    write_file("list.csv", "\n".join(MANIFEST))
    assert run_stages(manifest="list.csv", split_by="group").classes == ["sit", "walk"]
    expected_bytes = project.read_stored_bytes()
    write_file("list.csv", text)
    run_stages(manifest="list.csv", split_by="group")
    assert project.read_stored_bytes() == expected_bytes


def test_manifest_assigns_splits(run_stages):
    write_recordings(*FLAT_NAMES)
    write_file(
        "list.csv",
        "\n".join(["file,label,group,split", f"{MANIFEST[1]},val", f"{MANIFEST[2]},Val", *MANIFEST[3:]]),
    )
    assert run_stages(manifest="list.csv").split("validation").recordings.tolist() == FLAT_NAMES[:2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,class\nann_sit.npy,sit", "no header with the columns file and label"),
        ("file,label\n\ngone.npy,sit", "line 3: 'gone.npy' is not the path of a file"),
        ("file,label\nann_sit.npy", "line 2: ann_sit.npy has no label"),
        ("file,label\nann_sit.npy,sit, slowly", "line 2: more cells than the header"),
        ("file,label\nann_sit.npy,sit\nann_sit.npy,walk", "line 3: ann_sit.npy is already listed"),
        ("file,label\nann_sit.npy,sit\nbo_sit.npy,Sit", "'Sit' is spelled 'sit' elsewhere"),
        ("file,label,group\nann_sit.npy,sit,ann\nann_walk.npy,walk,Ann", "'Ann' is spelled 'ann' elsewhere"),
        ("file,label\nann_sit.npy,sit\0", "line 2: .* holds a control character"),
        ("file,label,split\nann_sit.npy,sit,holdout", "line 2: ann_sit.npy: unknown split 'holdout'"),
        ("file,label\nzoé_sit.npy,sit".encode("cp1252"), "save it as CSV in UTF-8"),
    ],
)
def test_invalid_manifest_error_names_cause(run_stages, text, message):
    write_recordings(*FLAT_NAMES)
    write_file("list.csv", text)
    with pytest.raises(NoifiError, match=message):
        run_stages(manifest="list.csv")


def test_table_windows_exclude_timestamp_gaps(run_stages, project):
    for name in FLAT_NAMES:
        milliseconds = np.arange(30) * 10 + 5000 * (np.arange(30) >= 12)
        table = np.column_stack([milliseconds, np.full(30, -40), rng.uniform(10, 20, (30, 6))])
        np.savetxt(
            project.recordings / name.replace("npy", "csv"),
            table,
            "%.3f",
            ",",
            header="t,rssi,a1,a2,a3,a4,a5,a6",
            comments="",
        )
    read = {"columns": ["a*"], "time_column": "t", "time_unit": "ms"}
    assert run_stages(pattern=r"_(?P<label>\w+)", length=8, read=read).shape == (1, 6, 8)
    assert set(project.read_window_table().start) == {0, 12, 20}


def test_unusable_recordings_are_reported_and_skippable(run_stages, project, capsys):
    write_recordings(*NESTED_NAMES)
    write_recordings("sit/short.npy", packet_count=20)
    write_recordings("sit/wide.npy", layout=(3, 6))
    write_file("sit/empty.npy", "")
    for name, value in [("nan", np.nan), ("infinite", np.inf), ("constant", 3.0)]:
        np.save(project.recordings / f"sit/{name}.npy", np.full((70, 2, 6), value))
    with pytest.raises(NoifiError, match="6 of 14 recordings cannot be used") as error_info:
        run_stages()
    run_stages(skip_unusable=True)
    assert set(project.read_window_table().recording) == set(NESTED_NAMES)
    output = capsys.readouterr().out
    for name in ("short", "wide", "empty", "nan", "infinite", "constant"):
        assert f"{name}.npy: " in str(error_info.value)
        assert f"{name}.npy: " in output


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ([], {}, "recordings holds no recording"),
        (FLAT_NAMES, {}, "put them in <class>/ directories"),
        (NESTED_NAMES[:4], {}, "put them in <class>/ directories"),
        (["ann/sit/1.npy", "bo/sit/1.npy"], {}, "could be its class"),
        (FLAT_NAMES, {"pattern": "(?P<label>npy)"}, "at least two classes"),
        (FLAT_NAMES, {"pattern": "(?P<label>run)"}, "the pattern matches no file"),
        (FLAT_NAMES, {"pattern": "*.npy"}, "pattern: not a regular expression"),
        (FLAT_NAMES, {"pattern": "(sit|walk)"}, "pattern: needs a group"),
        (FLAT_NAMES, {"pattern": "(?P<label>.)", "manifest": "a.csv"}, "not both"),
        (FLAT_NAMES, {"manifest": "../a.csv"}, "not the path of a file"),
        (NESTED_NAMES, {"split_by": "group"}, "has no group"),
        (NESTED_NAMES, {"length": 500}, "lower `length`"),
        (NESTED_NAMES[1:], {}, "too little data"),
    ],
)
def test_invalid_options_raise_descriptive_errors(run_stages, names, options, message):
    write_recordings(*names)
    with pytest.raises(NoifiError, match=message):
        run_stages(**options)


@pytest.mark.parametrize(
    ("names", "packet_count", "classes", "mode"),
    [
        (NESTED_NAMES, 600, ["sit", "zu Fuß"], "sliding"),
        (FLAT_NAMES, 20, ["sit", "walk"], "resample"),
        (["circle.npy", "swipe left.npy"], 300, ["circle", "swipe left"], "sliding"),
        (
            [f"data/{person}/take{n}.npy" for person in ("01", "02") for n in range(8)],
            20,
            ["01", "02"],
            "resample",
        ),
        (
            [f"sit_{direction}_{n}.npy" for direction in ("up", "down") for n in range(8)],
            200,
            ["sit_down", "sit_up"],
            "resample",
        ),
        (["csi_a1_1.npy", "csi_a1_2.npy", "csi_a2_1.npy", "csi_a2_2.npy"], 2000, ["a1", "a2"], "sliding"),
    ],
)
def test_suggested_options_preprocess_successfully(run_stages, project, names, packet_count, classes, mode):
    write_recordings(*names, packet_count=packet_count)
    options, lines = suggest_custom_options(project.recordings)
    assert (run_stages(**options).classes, options["mode"]) == (classes, mode)
    assert classes[0] in lines[0]


def test_unlabelled_files_require_manifest(project):
    write_recordings("1.npy", "2.npy", "3.npy")
    with pytest.raises(NoifiError, match="cannot infer two or more classes"):
        suggest_custom_options(project.recordings)
    write_file("list.csv", "file,label\n1.npy,sit\n2.npy,walk")
    assert suggest_custom_options(project.recordings)[0]["manifest"] == "list.csv"


def write_gesture_table(directory, labels, name):
    """Write a table of RSSI, interleaved I/Q and labels, and a numeric C header that must be ignored."""
    header = ",".join(["time", "rssi", *(f"csi_{index}" for index in range(24)), "label"])
    rows = [
        f"{20 * row},{rng.integers(-70, -40)},{','.join(map(str, rng.integers(-30, 30, 24)))},{label}"
        for row, label in enumerate(labels)
    ]
    (directory / "data").mkdir(exist_ok=True)
    (directory / "data" / name).write_text("\n".join([header, *rows]))
    (directory / "firmware").mkdir(exist_ok=True)
    (directory / "firmware" / "model.h").write_text(
        "const char model[] = {\n" + "1, 2, 3, 4, 5, 6,\n" * 40 + "};"
    )


@pytest.mark.parametrize("single_file", [False, True])
def test_label_column_options_are_inferred(run_stages, project, single_file):
    classes = ["circle", "idle", "push", "swipe", "wave"]
    if single_file:
        write_gesture_table(project.recordings, np.repeat(classes * 4, 40), "all.csv")
    else:
        for index, label in enumerate(classes):
            write_gesture_table(project.recordings, [label] * 150, f"take_{index}.csv")
    options, lines = suggest_custom_options(project.recordings)
    assert options["read"] == {
        "columns": ["2:26"],
        "form": "iq",
        "time_column": "time",
        "time_unit": "ms",
        "label_column": "label",
    }
    dataset = run_stages(**options)
    assert (dataset.classes, dataset.shape[:2]) == (classes, (1, 12))
    assert lines[0].startswith("Labels come from column: circle")
    # A saved guard's read options must accept the same table without its label column.
    file = next(project.recordings.glob("data/*.csv"))
    Path("new.csv").write_text("\n".join(line.rpartition(",")[0] for line in file.read_text().splitlines()))
    read = Recipe(**dataset.recipe).read
    np.testing.assert_array_equal(read_capture("new.csv", read).amplitude, read_capture(file, read).amplitude)


def test_shuffled_rows_are_rejected(project):
    write_gesture_table(project.recordings, rng.choice(["push", "wave"], 200), "all.csv")
    with pytest.raises(NoifiError, match="shuffled"):
        suggest_custom_options(project.recordings)


def test_axes_are_inferred(run_stages, project):
    write_recordings(*NESTED_NAMES, packet_count=30, layout=(100,))
    for file in project.recordings.rglob("*.npy"):
        np.save(file, np.load(file)[:30])
    options, _ = suggest_custom_options(project.recordings)
    assert (options["read"], run_stages(**options).shape[1]) == ({"axes": ["subcarrier", "packet"]}, 30)


def test_split_directories_are_detected_and_optional(run_stages, project):
    write_recordings(*(f"{split}_amp/{name}" for split in ("train", "test") for name in NESTED_NAMES))
    options, _ = suggest_custom_options(project.recordings)
    test_recordings = run_stages(**options).split("test").recordings
    assert set(test_recordings) == {f"test_amp/{name}" for name in NESTED_NAMES}
    write_recordings(*(f"train_amp/run/{index}.npy" for index in range(4)))
    with pytest.raises(NoifiError, match=r"no test recording of the class 'run'.*split_folders"):
        run_stages(**options)
    assert run_stages(**suggest_custom_options(project.recordings)[0]).classes == ["run", "sit", "zu Fuß"]


@pytest.mark.parametrize("prefix", ["", "recordings/"])
def test_manifest_outside_recordings_directory(run_stages, project, prefix):
    write_recordings(*FLAT_NAMES)
    Path("list.csv").write_text("\n".join([MANIFEST[0], *(prefix + line for line in MANIFEST[1:])]), "utf-8")
    for manifest in ("../list.csv", suggest_custom_options(project.recordings)[0]["manifest"]):
        assert run_stages(manifest=manifest).classes == ["sit", "walk"]


def test_symlinks_are_followed_except_cycles(project):
    write_recordings(*NESTED_NAMES, "../elsewhere/run/1.npy")
    links = {
        "sit/up": "..",
        "sit/out": "../..",
        "sit/here": ".",
        "sit/across": "../zu Fuß",
        "run": "../elsewhere/run",
    }
    for name, target in links.items():
        (project.recordings / name).symlink_to(target)
    (project.recordings / "run/back").symlink_to(project.recordings)
    assert list_file_names(project.recordings) == ["run/1.npy", *NESTED_NAMES]


def test_printed_names_escape_control_characters(run_stages, project, capsys):
    write_recordings(*NESTED_NAMES)
    write_file("sit/\x1b[2J.npy", "")
    write_file("\x1b[2J.txt", "note")
    for name in ("sit/\x1b[1m.npy", "sit/\x1b[2m.npy"):
        write_file(name, (project.recordings / NESTED_NAMES[0]).read_bytes())
    with pytest.raises(NoifiError) as error_info:
        run_stages()
    run_stages(skip_unusable=True)
    output = (
        capsys.readouterr().out
        + str(error_info.value)
        + "".join(suggest_custom_options(project.recordings)[1])
    )
    assert "\x1b" not in output and r"\x1b[2J.npy" in output


def test_subcarrier_invalid_in_one_recording_is_removed_from_all(run_stages, project):
    for index, name in enumerate(NESTED_NAMES):
        csi = builders.make_random_csi(70, 64, seed=index)
        csi[:, 28] = 10_000 if index == 6 else csi[:, 28]
        (project.recordings / name).parent.mkdir(exist_ok=True)
        write_file(name, builders.make_nexmon_pcap(csi))
    write_file("sit/results.xlsx", builders.make_workbook(scores=[[1, 2, 3, 4], [2, 3, 4, 6]]))
    assert Recipe(**run_stages().recipe).read.subcarriers == (*range(-28, 0), *range(1, 28))


def test_suggested_groups_can_be_held_out(run_stages, project):
    people = ("pa", "pb", "pc", "pd")
    write_recordings(
        *(
            f"{day}/{person}_{label}.npy"
            for day in ("kitchen", "office")
            for person in people
            for label in ("sit", "walk")
        ),
        packet_count=20,
    )
    options, _ = suggest_custom_options(project.recordings)
    for group in ("pb", "office"):
        dataset = run_stages(**options, hold_out=[group])
        table = project.read_window_table()
        assert dataset.classes == ["sit", "walk"]
        assert table.recording.str.contains(group).equals(table.split == "test")
    run_stages(**options | {"groups": {"person": options["groups"]["name1"]}}, split_by="group")
    table = project.read_window_table()
    assert table.groupby(table.recording.str.extract("/(p.)")[0]).split.nunique().tolist() == [1, 1, 1, 1]


def test_hold_out_rejects_recording_without_the_attribute(run_stages):
    write_recordings(*NESTED_NAMES, "sit/other.npy")
    with pytest.raises(NoifiError, match=r"sit/other\.npy has no group"):
        run_stages(groups={"label": "^(?P<group>.)", "take": r"take (?P<group>\d)"}, hold_out=["1"])


@pytest.mark.parametrize("annotation", ["idle\n" * 64, "0,24,1,3\n24,40,2,3\n"], ids=["text", "numbers"])
@pytest.mark.parametrize(
    ("data_template", "annotation_template"),
    [("input_{}_{}.csv", "annotation_{}_{}.csv"), ("{}/{}_x.csv", "{}/{}_y.csv")],
)
def test_annotation_files_are_named_and_excluded(
    run_stages, project, data_template, annotation_template, annotation
):
    for label, index in product(("jump", "sit"), range(4)):
        file = project.recordings / data_template.format(label, index)
        file.parent.mkdir(exist_ok=True)
        np.savetxt(file, rng.uniform(10, 20, (64, 12)), "%.2f", ",")
        write_file(annotation_template.format(label, index), annotation)
    options, lines = suggest_custom_options(project.recordings)
    assert "skip_unusable" not in options and "  " + annotation_template.format("sit", 3) in lines
    assert run_stages(**options).classes == ["jump", "sit"]
    assert project.read_window_table().recording.nunique() == 8


@pytest.mark.parametrize(
    ("start", "units_per_second", "unit", "header"),
    [(0, 1, "s", ""), (1.7e12, 1e3, "ms", ""), (0, 1e6, "us", ""), (0, 1, "s", "time")],
)
def test_time_column_is_kept_and_no_window_spans_pause(
    run_stages, project, start, units_per_second, unit, header
):
    pause_index = 75
    seconds = np.arange(128) / 50 + 300 * (np.arange(128) >= pause_index)
    for label, index in product(("jump", "sit"), range(8)):
        table = np.column_stack([start + seconds * units_per_second, rng.uniform(10, 20, (128, 12))])
        column_names = header and ",".join([header, *(f"a{column}" for column in range(12))])
        np.savetxt(
            project.recordings / f"{label}_{index}.csv", table, "%.2f", ",", header=column_names, comments=""
        )
    options, _ = suggest_custom_options(project.recordings)
    assert (options["read"]["time_column"], options["read"]["time_unit"]) == (header or 0, unit)
    recipe = Recipe(**run_stages(**options).recipe)
    assert (recipe.mode, recipe.packet_rate) == ("sliding", pytest.approx(50, rel=0.01))
    starts = project.read_window_table().start
    assert not ((starts < pause_index) & (starts + recipe.length > pause_index)).any()


def test_packet_counter_and_rssi_are_not_time_columns(project):
    for label, index in product(("jump", "sit"), range(4)):
        table = np.column_stack([np.arange(64), rng.uniform(-60, -40, 64), rng.uniform(10, 20, (64, 12))])
        np.savetxt(project.recordings / f"{label}_{index}.csv", table, "%.2f", ",")
    assert suggest_custom_options(project.recordings)[0]["read"] == {"columns": ["2:14"]}


def test_varying_intel_antennas_keep_all_packets(run_stages, project):
    antenna_pairs = [[(0, 1)], [(1, 0), (0, 2)], [(2, 1)], [(0, 1)]]
    for seed, (label, index) in enumerate(product(("jump", "sit"), range(4))):
        csi = builders.make_random_csi(16, 2, 1, 30, seed=seed)
        records = map(builders.make_intel_record, csi, range(0, 16000, 1000), cycle(antenna_pairs[index]))
        write_file(f"{label}_{index}.dat", b"".join(records))
    options, _ = suggest_custom_options(project.recordings)
    assert options.pop("read") == {"merge_antennas": True} and "skip_unusable" not in options
    recipe = Recipe(**run_stages(**options).recipe)
    assert project.read_window_table().recording.nunique() == 8
    for file in project.recordings.iterdir():
        assert read_capture(file, recipe.read).amplitude.shape == (16, 2, 30)
    with pytest.raises(NoifiError, match="merge_antennas=true"):
        run_stages(**options, read={"merge_antennas": False})


def test_few_unusable_recordings_are_named_and_skipped(run_stages, project):
    write_recordings(*NESTED_NAMES)
    write_recordings("sit/take 8.npy", layout=(3, 6))
    write_file("sit/take 9.npy", "")
    options, lines = suggest_custom_options(project.recordings)
    assert "take 9.npy" in lines[-2] and "take 8.npy" in lines[-1]
    run_stages(**options)
    assert set(project.read_window_table().recording) == set(NESTED_NAMES)


@pytest.mark.parametrize(
    ("empty_names", "message"),
    [
        ([f"sit/broken {index}.npy" for index in range(4)], "4 of 12 recordings cannot be used"),
        (["run/take 0.npy", "run/take 1.npy"], "no recording of the class 'run'"),
    ],
)
def test_suggestion_rejects_losing_many_recordings_or_a_class(project, empty_names, message):
    write_recordings(*NESTED_NAMES, *empty_names)
    for name in empty_names:
        write_file(name, "")
    with pytest.raises(NoifiError, match=message):
        suggest_custom_options(project.recordings)


def test_suggestion_rejects_too_little_data(project):
    write_recordings("sit/1.npy", "walk/1.npy", packet_count=12)
    with pytest.raises(NoifiError, match="too little data"):
        suggest_custom_options(project.recordings)


def test_recording_with_label_in_its_name_is_not_an_annotation_file(run_stages, project):
    write_recordings(*NESTED_NAMES, "sit/label 3.npy")
    run_stages()
    assert "sit/label 3.npy" in set(project.read_window_table().recording)


def test_unrecognized_file_beside_each_recording_is_named_and_skipped(run_stages, project):
    for label, index in product(("jump", "sit"), range(4)):
        (project.recordings / label).mkdir(exist_ok=True)
        np.savetxt(project.recordings / label / f"{index}.csv", rng.uniform(10, 20, (64, 12)), "%.2f", ",")
        write_file(f"{label}/{index} notes.csv", "door,open\n")
    options, lines = suggest_custom_options(project.recordings)
    assert "sit/3 notes.csv" in lines[-1]
    assert run_stages(**options).classes == ["jump", "sit"]
