"""Run an exported guard with ONNX Runtime, one window at a time."""

import os

import numpy as np

from noifi.core.errors import NoifiError
from noifi.core.threads import count_usable_cores
from noifi.detectors.draws import DrawSpec

_MAX_THREADS = 8


class Runtime:
    """A CPU inference session for the ONNX `graph`. `draw_spec` describes the detector's random input."""

    def __init__(self, graph: bytes, draw_spec: DrawSpec) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # Errors are raised as exceptions, so logging them would duplicate them.
        options.log_severity_level = 4
        # The default is the host's core count, even if the process is limited to fewer cores.
        options.intra_op_num_threads = min(_MAX_THREADS, count_usable_cores())
        # Long spin-waits double the latency on a loaded machine.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class.
            raise NoifiError(f"ONNX Runtime cannot load the guard's graph: {str(error)[:300]}") from None
        self._draw_spec = draw_spec
        self.input_shapes = {node.name: node.shape for node in self._session.get_inputs()}
        self.output_shapes = {node.name: node.shape for node in self._session.get_outputs()}

    def run(
        self, windows: np.ndarray, seed: int | None, *, include_residual: bool = False
    ) -> dict[str, np.ndarray]:
        """Return the graph's outputs for a non-empty batch `windows` (window, stream, subcarrier, packet).

        The keys are `logits`, `score` and, if the graph has them, `opinion` (the robust classifier's logits)
        and `residual` (only with `include_residual`). `seed` determines the detector's random draws.
        """
        output_names = [name for name in self.output_shapes if include_residual or name != "residual"]
        results = []
        for window in windows[:, None]:
            inputs = {"window": window}
            if "draws" in self.input_shapes:
                inputs["draws"] = self._draw_spec.sample_for_windows(window, seed)
            try:
                results.append(self._session.run(output_names, inputs))
            except Exception as error:
                raise NoifiError(f"ONNX Runtime cannot run the guard's graph: {str(error)[:300]}") from None
        batched_outputs = map(np.concatenate, zip(*results, strict=True))
        return dict(zip(output_names, batched_outputs, strict=True))
