"""Log-mel spectrograms of speech. Mel bands map to the subcarrier axis, and frames to the packet axis."""

import wave
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from noifi.core.errors import NoifiError


def read_wav(file: Path, sample_rate: int) -> np.ndarray:
    """Return the samples, scaled to [-1, 1), of a 16-bit mono WAV file recorded at `sample_rate` Hz."""
    with wave.open(str(file)) as wav_file:
        if (wav_file.getnchannels(), wav_file.getsampwidth(), wav_file.getframerate()) != (1, 2, sample_rate):
            raise NoifiError(f"expected 16-bit mono audio at {sample_rate} Hz")
        samples = np.frombuffer(wav_file.readframes(wav_file.getnframes()), "<i2")
        if len(samples) != wav_file.getnframes():
            raise NoifiError("WAV file is truncated")
    return samples / 32768


def compute_log_mel(samples: np.ndarray, sample_rate: int, band_count: int, frame_count: int) -> np.ndarray:
    """Return the mel power in dB (band, frame), using 25 ms Hann windows centred evenly over `samples`."""
    frame_length = sample_rate // 40
    centres = np.linspace(0, len(samples), frame_count).round().astype(int)
    segments = sliding_window_view(np.pad(samples, frame_length // 2, mode="reflect"), frame_length)[centres]
    power = np.abs(np.fft.rfft(segments * np.hanning(frame_length + 1)[:-1])) ** 2
    return 10 * np.log10(
        np.maximum(_build_mel_filters(sample_rate, frame_length, band_count) @ power.T, 1e-10)
    )


@cache
def _build_mel_filters(sample_rate: int, frame_length: int, band_count: int) -> np.ndarray:
    """Return unit-height triangular filters, evenly spaced on the HTK mel scale up to `sample_rate / 2`."""
    band_edges = np.geomspace(700, 700 + sample_rate / 2, band_count + 2) - 700
    frequencies = np.fft.rfftfreq(frame_length, 1 / sample_rate)
    return np.array(
        [np.interp(frequencies, triangle, (0, 1, 0)) for triangle in sliding_window_view(band_edges, 3)]
    )
