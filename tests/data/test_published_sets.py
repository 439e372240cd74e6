"""Download and preprocess stages of each published dataset, on small synthetic files in its layout."""

import bz2
import gzip
import io
import pickle
import struct
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import signal
from scipy.io import savemat, wavfile

from noifi.core.errors import NoifiError
from noifi.data.dataset import Dataset
from noifi.data.formats import padova
from noifi.data.formats.speech import compute_log_mel
from noifi.data.source import check_dataset_options
from noifi.data.sources import robofisense, ut_har_noifi
from tests.data.conftest import WINDOWS

rng = np.random.default_rng(0)


def serialize_with(save, *arguments, **options):
    buffer = io.BytesIO()
    save(buffer, *arguments, **options)
    return buffer.getvalue()


def to_complex_csi(split):
    assert (split.phases.dtype, split.phases.shape) == (np.float16, split.windows.shape)
    return split.windows * np.exp(1j * split.phases.astype(float))


def make_wav(sample_rate, sample_count):
    return serialize_with(wavfile.write, sample_rate, rng.integers(-3000, 3000, sample_count, dtype=np.int16))


@pytest.fixture
def download_local_copy(project, build_tar):
    def download(dataset, content, name=None):
        packed = build_tar(content) if isinstance(content, dict) else content
        (project.recordings / (name or f"{dataset}.tar.gz")).write_bytes(packed)
        project.download(dataset, digest=None)

    return download


def test_default_options_are_valid_and_unknown_option_raises(project):
    for name, data in project.default_params.datasets.items():
        check_dataset_options(name, data.download, data.preprocess)
    with pytest.raises(NoifiError, match=r"datasets\.wiar\.preprocess\.lenght: .*allowed: length"):
        check_dataset_options("wiar", {}, {"lenght": 8})


def test_simulated_is_deterministic_and_low_rank_with_expected_shape(project):
    def run_stages():
        project.download("simulated", recordings_per_class=5)
        return project.preprocess("simulated"), project.read_stored_bytes()

    _, first = run_stages()
    dataset, second = run_stages()
    assert first == second
    assert (dataset.shape, dataset.antennas, dataset.simulated) == ((1, 48, 64), 3, True)
    assert len(project.read_window_table()) == 40
    windows = dataset.split("train").windows[:, 0]
    rank_8_residual = np.sqrt((np.linalg.svdvals(windows)[:, 8:] ** 2).sum(axis=1) / (48 * 64))
    assert 0.003 < np.mean(rank_8_residual / np.ptp(windows, axis=(1, 2))) < 0.02
    test = dataset.split("test").take(np.array([3]))
    first_and_last = np.load(f"data/raw/{test.recordings[0]}")[[0, -1]].reshape(2, 48).T
    np.testing.assert_allclose(to_complex_csi(test)[0, 0][:, [0, -1]], first_and_last, rtol=2e-3)


def test_wiar_windows_phases_and_hold_out(project, download_local_copy):
    header = struct.pack(">HB", 213, 0xBB) + struct.pack(
        "<IHH8BHH", 0, 0, 0, 3, 1, 40, 40, 40, 0, 30, 36, 192, 0
    )
    files = {
        f"distance_factor_activity_data/1_alldata/csi_a{activity}_{repetition}.dat": b"".join(
            header + rng.bytes(192) for _ in range(5)
        )
        for activity in range(1, 17)
        for repetition in range(4)
    }
    duplicate_files = {
        name.replace("1_all", "3_all"): content for name, content in files.items() if "a12_" in name
    }
    download_local_copy("wiar", files | duplicate_files)
    dataset = project.preprocess("wiar")
    table = project.read_window_table()
    assert (dataset.shape, len(table)) == ((1, 90, 256), 64)
    assert {dataset.classes[label] for label in table[table.recording.str.contains("a12_")].label} == {"walk"}
    test = dataset.split("test")
    # Three padding bits precede the real and imaginary parts of antenna 0, subcarrier 0.
    bits = int.from_bytes(files[test.recordings[0]][23:26], "little") >> 3
    real, imaginary = struct.unpack("bb", (bits & 0xFFFF).to_bytes(2, "little"))
    assert to_complex_csi(test)[0, 0, 0, 0] == pytest.approx(real + 1j * imaginary, rel=2e-3)
    assert project.preprocess("wiar", signal="phase").split("test").phases is None

    height_files = {
        name.replace("distance", "height").replace("1_all", "60_raw"): content[215:]
        for name, content in files.items()
    }
    download_local_copy("wiar", files | height_files)
    dataset = project.preprocess("wiar", hold_out=["height-60"])
    assert set(dataset.split("test").recordings) == set(height_files)


def test_esp32_people_repairs_packets_and_assigns_groups(project, build_tar):
    original_packets = {}
    files = {}
    for person, code, repetition in product(("s2", "s10", "s11"), ("FA", "WA"), range(5)):
        timestamp = 1722000000 + repetition + 86400 * (repetition == 4 and person == "s2")
        name = f"{code}/{person}/csi_data_{timestamp}.txt"
        original_packets[name] = rng.integers(-20, 20, (8, 64, 2), dtype=np.int8)
        original_packets[name][:, 27:38] = 0
        original_packets[name][0, 5] = (13, 10)
        rows = [packet.tobytes().replace(b"\n", b"\r\n")[:128] for packet in original_packets[name]]
        rows.insert(3, b"\1" * 128)  # Invalid packet: its null bins are nonzero.
        table = [[1722000000000, *np.frombuffer(row, np.int8)] for row in rows]
        files[f"Datasets/RAW/{name}"] = serialize_with(np.savetxt, table, "%d", ",")
    (project.recordings / "esp32-people.tar.bz2").write_bytes(bz2.compress(gzip.decompress(build_tar(files))))
    project.download("esp32-people", digest=None)

    dataset = project.preprocess("esp32-people", length=8, hold_out=["other-day"], unenrolled=["s11"])
    test = dataset.split("test")
    assert (dataset.classes, dataset.split_by) == (["s2", "s10"], "day (other-day held out)")
    assert test.recordings.tolist() == [f"{code}/s2/csi_data_1722086404.txt" for code in ("FA", "WA")]
    expected = (original_packets[test.recordings[0]] @ [1j, 1])[:, np.r_[38:52, 2:27]].T
    np.testing.assert_allclose(to_complex_csi(test)[0, 0], expected, rtol=2e-3)
    assert len(dataset.load_unenrolled()) == 10

    dataset = project.preprocess("esp32-people", label="activity", hold_out="s10")
    assert (dataset.classes, dataset.shape, len(dataset.split("test"))) == (
        ["fall", "walk"],
        (1, 39, 128),
        10,
    )
    assert dataset.load_unenrolled() is None
    Path("data/raw/Datasets/RAW/FA/s2/csi_data_1722000000.txt").write_text("1,2,3\n")
    with pytest.raises(NoifiError, match=r"1722000000\.txt: a row has 2 values"):
        project.preprocess("esp32-people")


def test_esp32_har_later_session_replaces_only_test_split(project, download_local_copy):
    files = {}
    for session, repetition_count in [("D1", 4), ("D3", 1)]:
        for start, end in [("RX", "TX"), ("TX", "RX")]:
            labels = [f"SEATED_{start}", f"STANDING_UP_{start}"]
            labels += [f"{label}_{end}" for label in ("WALKING", "TURN", "SITTING_DOWN", "SEATED")]
            for repetition in range(repetition_count):
                stem = (
                    f"01_DATA/03_COLLECTED-DATASET/03_WINDOWED/{session}/"
                    + f"e0{repetition}_{start}_{end}".lower()
                )
                files[f"{stem}-x.npy"] = serialize_with(np.save, rng.random((6, 56, 50)))
                files[f"{stem}-y.npy"] = serialize_with(np.save, labels)
    download_local_copy("esp32-har", files)
    assert project.preprocess("esp32-har").shape == (1, 56, 50)
    before = project.read_stored_bytes()
    test = project.preprocess("esp32-har", test_on="D3").split("test")
    assert {name for name, content in project.read_stored_bytes().items() if content != before[name]} == {
        "test.npy",
        "test.csv",
        "dataset.json",
    }
    assert set(test.recordings) == {"D3/e00_rx_tx", "D3/e00_tx_rx"}
    assert Dataset.open(WINDOWS).split_by == "session (D3 held out)"
    assert test.independent.tolist() == [True, False] * 6


def test_fsdd_keeps_published_test_split(project, download_local_copy):
    download_local_copy(
        "fsdd",
        {
            f"recordings/{digit}_ann_{repetition}.wav": make_wav(8000, 900)
            for digit in range(10)
            for repetition in range(4, 8)
        },
    )
    dataset = project.preprocess("fsdd")
    assert dataset.shape == (1, 40, 48)
    assert dataset.split("test").recordings.tolist() == [f"{digit}_ann_4.wav" for digit in range(10)]


def test_speech_commands_keeps_published_speaker_disjoint_splits(project, download_local_copy):
    files = {
        f"./{word}/{speaker}_nohash_0.wav": make_wav(16000, 9000)
        for word in ("go", "no")
        for speaker in "abcdef"
    }
    files["./_background_noise_/tap.wav"] = make_wav(16000, 100)
    files["./validation_list.txt"] = b"go/a_nohash_0.wav\nno/a_nohash_0.wav\n"
    files["./testing_list.txt"] = b"go/b_nohash_0.wav\nno/b_nohash_0.wav\n"
    download_local_copy("speech-commands", files, "speech_commands_v0.02.tar.gz")
    dataset = project.preprocess("speech-commands")
    table = project.read_window_table()
    assert (dataset.shape, dataset.classes) == ((1, 64, 81), ["go", "no"])
    splits = table.groupby(table.recording.str[3]).split.agg(set)
    assert (splits["a"], splits["b"], splits.map(len).max()) == ({"validation"}, {"test"}, 1)


def test_log_mel_preserves_tone_band_and_power():
    tone = np.sin(2 * np.pi * 1000 * np.arange(16000) / 16000)
    frame = compute_log_mel(tone, 16000, 64, 81)[:, 40]
    # 1000 Hz is 1000 mel, and 65 band steps span 2840 mel. Adjacent triangular filters sum to 1.
    assert frame.argmax() + 1 == round(1000 / 2840 * 65)
    power = np.abs(np.fft.rfft(tone[:400] * signal.get_window("hann", 400))) ** 2
    assert (10 ** (frame / 10)).sum() == pytest.approx(power.sum())


def test_pneumoniamnist_drops_training_duplicate_of_held_out_image(project, download_local_copy):
    arrays = {}
    for key, count in [("train", 10), ("val", 2), ("test", 4)]:
        arrays[f"{key}_images"] = rng.integers(256, size=(count, 64, 64), dtype=np.uint8)
        arrays[f"{key}_labels"] = np.arange(count)[:, None] % 2
    arrays["train_images"][0] = arrays["val_images"][0]
    download_local_copy("pneumoniamnist", serialize_with(np.savez, **arrays), "pneumoniamnist_64.npz")
    dataset = project.preprocess("pneumoniamnist")
    np.testing.assert_array_equal(dataset.split("test").windows[:, 0], arrays["test_images"])
    assert dataset.split("validation").recordings.tolist() == ["val/0", "val/1"]
    assert len(project.read_window_table()) == 15


def test_ut_har_matches_annotations_and_keeps_majority_windows(project, download_local_copy):
    files = {
        "Dataset/Data/input_bed_idle.csv": b"1," * 180 + b"1\n",
        "Dataset/Data/annotation_bed_idle.csv": b"NoActivity",
    }
    for index, word in enumerate(["bed", "fall", "walk", "pickup", "run", "sitdown", "standup"]):
        for repetition in range(4):
            date, name = (
                ("161219_", f"siamak_{word}_{repetition}") if repetition else ("", f"{word}_170309_1201_19")
            )
            other_columns = "".join(
                f",{-column}" for column in range(index + 10 * repetition, index + 10 * repetition + 89)
            )
            rows = "".join(f"0,{row}{other_columns}{',0' * 90}\n" for row in range(1400))
            files[f"Dataset/Data/input_{date}{name}.csv"] = rows.encode()
            files[f"Dataset/Data/annotation_{name}.csv"] = (
                "NoActivity\n" * 400 + f"{word}\n" * 1000
            ).encode()
    download_local_copy("ut-har", files, "Dataset.tar.gz")
    dataset = project.preprocess("ut-har")
    assert dataset.shape == (1, 90, 500)
    assert set(dataset.split("test").packet_counts) == {1000}
    assert project.read_window_table().start.tolist() == [400] * 28
    window = project.load_window("input_161219_siamak_bed_1.csv", 400)[0]
    assert (window[0].tolist(), window[89, 0]) == (list(range(400, 1400, 2)), -98)

    Path("data/raw/Dataset/Data/annotation_siamak_bed_1.csv").write_text("bed\n")
    with pytest.raises(NoifiError, match=r"siamak_bed_1\.csv: file has 1400 rows, but its annotation has 1"):
        project.preprocess("ut-har")


def save_ut_har_arrays(directory, windows, labels):
    directory.mkdir(exist_ok=True)
    np.save(directory / "X_all.npy", windows)
    np.save(directory / "Y_all.npy", labels)


def test_ut_har_noifi_keeps_overlapping_windows_in_one_split(project):
    traces = rng.random((28, 600, 90), np.float32)
    traces[:, 0, 0] = np.arange(28)
    positions = rng.permutation(list(product(range(28), (0, 100))))
    windows = [traces[trace, start : start + 500] for trace, start in positions]
    save_ut_har_arrays(project.recordings / "CSIActivity", windows, np.eye(7)[positions[:, 0] % 7])
    project.download("ut-har-noifi")
    dataset = project.preprocess("ut-har-noifi")
    assert (dataset.shape, dataset.antennas, dataset.classes[6]) == ((1, 90, 500), 3, "walk")
    by_recording = project.read_window_table().groupby("recording")
    assert by_recording.start.agg(list).tolist() == [[0, 100]] * 28
    assert by_recording.split.nunique().max() == 1
    trace = int(project.load_window("recording 5")[0, 0, 0])
    np.testing.assert_array_equal(project.load_window("recording 5", 100)[0], traces[trace, 100:].T)
    assert by_recording.label.first()["recording 5"] == trace % 7


def test_ut_har_noifi_warns_if_no_windows_overlap(project, capsys):
    save_ut_har_arrays(project.recordings, rng.random((2, 500, 90)), np.eye(7)[:2])
    ut_har_noifi.preprocess(project.recordings, project.recordings)
    assert "recordings cannot be recovered" in capsys.readouterr().out


def test_ut_har_noifi_requires_one_copy_of_each_file(project):
    with pytest.raises(NoifiError, match=r"contains no X_all\.npy.*zenodo\.org"):
        project.download("ut-har-noifi")
    for name in ("first", "second"):
        save_ut_har_arrays(project.recordings / name, [], [])
    with pytest.raises(NoifiError, match=r"expected one X_all\.npy .*first.*second"):
        project.download("ut-har-noifi")


@pytest.mark.parametrize(
    ("window_shape", "labels", "message"),
    [
        ((2, 90, 500), np.eye(7)[:2], r"X_all\.npy: expected shape .* got \(2, 90, 500\)"),
        ((2, 500, 90), np.eye(7)[:3], r"Y_all\.npy: expected shape \(2, 7\), got \(3, 7\)"),
        ((2, 500, 90), np.eye(7)[:2] * [[1], [0]], r"Y_all\.npy: row 1 is not one-hot"),
        ((2, 500, 90), np.eye(7, dtype=object)[:2], r"Y_all\.npy: cannot be read .*Python objects"),
    ],
)
def test_ut_har_noifi_rejects_invalid_arrays(project, window_shape, labels, message):
    save_ut_har_arrays(project.recordings, np.zeros(window_shape), labels)
    project.download("ut-har-noifi")
    with pytest.raises(NoifiError, match=message):
        project.preprocess("ut-har-noifi")


def test_ut_har_sensefi_recovers_recordings(project, download_local_copy):
    traces = rng.random((28, 550, 90))
    traces[:, 0, 0] = np.arange(28)
    traces[:, 20:40] = 0  # All-zero packets occur in every recording and must not link them.
    window_positions = rng.permutation(
        [(trace, start) for trace in range(28) for start in (0, 100, 200, 300)]
    )
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as zip_file:
        for split, positions in zip(
            ("train", "val", "test"), np.split(window_positions, [80, 96]), strict=True
        ):
            zip_file.writestr(
                f"UT_HAR/data/X_{split}.csv",
                serialize_with(np.save, [traces[trace, start : start + 250] for trace, start in positions]),
            )
            zip_file.writestr(f"UT_HAR/label/y_{split}.csv", serialize_with(np.save, positions[:, 0] % 7.0))
    download_local_copy("ut-har-sensefi", packed.getvalue(), "UT_HAR.zip")
    assert project.preprocess("ut-har-sensefi").shape == (1, 90, 250)
    by_recording = project.read_window_table().groupby("recording")
    assert by_recording.start.agg(list).tolist() == [[0, 100, 200, 300]] * 28
    assert by_recording.split.nunique().max() == 1
    trace = traces[int(project.load_window("recording 5")[0, 0, 0])]
    np.testing.assert_allclose(project.load_window("recording 5", 300)[0], trace[300:].T, rtol=1e-6)


@pytest.mark.parametrize("protocol", [4, 5])
def test_robofisense_selects_and_pads_subcarriers(project, download_local_copy, protocol):
    motions = ["Arc", "Elbow", "Rectangle", "Silence", "SLFW", "SLRL", "SLUD", "Triangle"]
    names = [f"Loc1/{motion}/V1/{repetition}_csi.cmplx" for motion in motions for repetition in range(4)]
    files = {}
    for index, name in enumerate(names):
        csi = np.tile(1j * (np.arange(256) + index), (12, 1))
        sniffer = {"collector_ip": "a", "complex_csi": csi, "RSS": np.zeros((12, 1), np.int8)}
        files[f"RoboFiSense Dataset/{name}"] = pickle.dumps(
            [sniffer, sniffer | {"complex_csi": 2 * csi}], protocol
        )
    download_local_copy("robofisense", files)
    assert project.preprocess("robofisense").shape == (1, 360, 12)
    expected_columns = [*range(5, 115), 121, *range(132, 253)]
    assert project.load_window(names[0])[0, :, 0].tolist() == [0] * 64 + expected_columns + [0] * 64


@pytest.fixture
def robofisense_names(download_local_copy):
    """Download files whose receiver order alternates. Receiver .245 has 1000 times the amplitude of .111."""
    names = [
        f"{location}/{motion}/{speed}/{repetition}_csi.cmplx"
        for location, speed in [("Loc1", "V1"), ("Loc1", "V2"), ("Loc2", "V1")]
        for motion in robofisense.CLASSES
        for repetition in range(3)
    ]
    files = {}
    for index, name in enumerate(names):
        receivers = [
            {"collector_ip": address, "complex_csi": np.full((4, 256), 1j * gain * (index + 1))}
            for address, gain in [("192.168.50.111", 1), ("192.168.50.245", 1000)]
        ]
        files[f"RoboFiSense Dataset/{name}"] = pickle.dumps(receivers[::-1] if index % 2 else receivers)
    download_local_copy("robofisense", files)
    return names


@pytest.mark.parametrize(
    ("sniffer", "expected"),
    [(0, [1, 2000]), (1, [1000, 2]), ("192.168.50.111", [1, 2]), ("192.168.50.245", [1000, 2000])],
)
def test_robofisense_selects_receiver_by_index_or_address(project, robofisense_names, sniffer, expected):
    project.preprocess("robofisense", sniffer=sniffer)
    assert [project.load_window(name).max() for name in robofisense_names[:2]] == expected


def test_robofisense_rejects_unknown_sniffer_and_other_digest(project, robofisense_names):
    with pytest.raises(NoifiError, match=r"0_csi\.cmplx: sniffer: .*50\.1 \(available: .*\.111, .*\.245\)"):
        project.preprocess("robofisense", sniffer="192.168.50.1")
    for sniffer in (2, "first"):
        with pytest.raises(NoifiError, match=r"preprocess\.sniffer: .*expected 0, 1 or a receiver"):
            project.preprocess("robofisense", sniffer=sniffer)
    with pytest.raises(NoifiError, match="expected sha256:e5a3b0a2"):
        project.download("robofisense")


@pytest.mark.parametrize(("group", "attribute"), [("Loc2", "location"), ("V2", "speed")])
def test_robofisense_holds_out_location_or_speed(project, robofisense_names, group, attribute):
    dataset = project.preprocess("robofisense", hold_out=group)
    assert dataset.split_by == f"{attribute} ({group} held out)"
    assert set(dataset.split("test").recordings) == {name for name in robofisense_names if group in name}
    with pytest.raises(NoifiError, match=r"hold_out: unknown name 'V9' \(allowed: 'Loc1', 'Loc2', 'V1'"):
        project.preprocess("robofisense", hold_out="V9")


def test_pickle_with_disallowed_global_is_rejected(project, download_local_copy):
    class CallOnUnpickle:
        def __reduce__(self):
            return open, ("marker", "w")

    download_local_copy(
        "robofisense", {"RoboFiSense Dataset/Loc1/Arc/V1/a.cmplx": pickle.dumps(CallOnUnpickle())}
    )
    with pytest.raises(NoifiError, match=r"a\.cmplx: pickle references _?io\.open"):
        project.preprocess("robofisense")
    assert not Path("marker").exists()


def test_padova_pi_matches_published_preprocessing(project):
    with pytest.raises(NoifiError, match=r"PI1a_p03\.mat.*ieee-dataport\.org"):
        project.download("padova-pi")
    (project.recordings / "PI-1a").mkdir()
    for name in ("PI1a_p00", "PI2a_p06", "PI1_p05", "PI1a_p03"):
        csi_buffer = rng.normal(size=(4 * 80 + 6, 256, 2)) @ [1, 1j]
        csi_buffer[4:8] = 0
        savemat(project.recordings / "PI-1a" / f"{name}.mat", {"csi_buff": csi_buffer})
    shifted = np.fft.fftshift(np.delete(csi_buffer, range(4, 8), axis=0), axes=1)
    shifted[:, 64:] *= -1
    expected = np.delete(shifted, np.r_[0:6, 127:130, 251:256], axis=1)
    project.download("padova-pi")
    for name, transform in [("amplitude", np.abs), ("phase", np.angle)]:
        dataset = project.preprocess("padova-pi", signal=name, length=8)
        assert (dataset.shape, dataset.classes) == ((4, 242, 8), ["p03", "p05"])
        np.testing.assert_allclose(
            project.load_window("PI-1a/PI1a_p03.mat")[1], transform(expected[1:32:4]).T, atol=1e-5
        )


@pytest.fixture
def padova_traces(project, monkeypatch):
    """Mock two traces of 46,816 packets, the length that SimpleViTFi reports."""
    monkeypatch.setattr(padova, "_read_trace", lambda _, columns: rng.random((46_816, 4, len(columns))))
    for person in ("p03", "p05"):
        (project.recordings / f"PI1a_{person}.mat").touch()
    project.download("padova-pi")


@pytest.mark.parametrize(
    ("options", "expected_counts", "min_gap"),
    [
        ({"train_shares": [0.667]}, [15, 1, 1, 5], 173),
        ({"train_shares": [0.333]}, [7, 2, 2, 10], 173),
        ({"train_shares": [0.667], "validation_from": "train", "gap": None}, [7, 2, 2, 7], 2000),
    ],
)
def test_padova_pi_window_counts_on_trace_of_published_length(
    project, padova_traces, options, expected_counts, min_gap
):
    project.preprocess("padova-pi", subcarrier_step=60, **options)
    table = project.read_window_table()
    starts = table[table.recording == "PI1a_p03.mat"].groupby("split", sort=False).start
    assert starts.size().tolist() == expected_counts
    assert (starts.min().to_numpy()[1:] - (starts.max().to_numpy()[:-1] + 2000)).min() >= min_gap


@pytest.mark.parametrize(
    ("fraction", "message"),
    [(0.9, "4682 packets are too few.*decrease the fraction"), (0.01, "468 packets, fewer than length=2000")],
)
def test_padova_pi_rejects_segment_that_is_too_short(project, padova_traces, fraction, message):
    with pytest.raises(NoifiError, match=message):
        project.preprocess("padova-pi", subcarrier_step=60, train_shares=[fraction])
