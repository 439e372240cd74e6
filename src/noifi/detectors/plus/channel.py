"""Linear filters along the subcarrier axis, estimated from the second moments of benign CSI."""

import torch
from torch import Tensor


def split_motion(normalized_windows: Tensor) -> tuple[Tensor, Tensor]:
    """Split (window, stream, subcarrier, packet) amplitudes in [0, 1] into a static and a dynamic component.

    Returns:
        The profile, which is the mean packet minus 0.5 and has a packet axis of length 1, and the motion,
        which is the deviation from the mean packet with each packet's gain and offset regressed out.
        Receivers adjust their gain continuously, so gain changes are no evidence of an attack.
    """
    profile = normalized_windows.mean(3, keepdim=True)
    deviation = normalized_windows - profile
    deviation = deviation - deviation.mean(2, keepdim=True)
    centred_profile = profile - profile.mean(2, keepdim=True)
    gain = (centred_profile.transpose(2, 3) @ deviation) / (
        centred_profile.square().sum(2, keepdim=True) + 1e-6
    )
    return profile - 0.5, deviation - centred_profile * gain


def fit_noise_subspace_filter(windows: Tensor, noise_level: float) -> Tensor:
    """Return a soft projection onto the directions in which the RMS of `windows` is below `noise_level`."""
    variances, axes = _compute_principal_axes(windows)
    return (axes * (noise_level**2 / (variances + noise_level**2)) @ axes.T).float()


def fit_zca_whitener(windows: Tensor, noise_level: float) -> Tensor:
    """Return a ZCA whitening matrix regularized by `noise_level`. ZCA preserves the position of edges."""
    variances, axes = _compute_principal_axes(windows)
    return (axes * (variances + noise_level**2).rsqrt() @ axes.T).float()


def _compute_principal_axes(windows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors of the uncentred second moments along the subcarrier axis."""
    moments = sum((window @ window.mT).sum(0).double() for window in windows)
    return torch.linalg.eigh(moments / (windows.numel() / windows.shape[2]))
