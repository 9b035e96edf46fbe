"""A stored graph, and how it is run."""

import os
from functools import cached_property
from typing import Any

import numpy as np

from fedfault.codec import Array, Payload

INPUT = "features"
_BLOCK_VALUES = 2**17  # of input at a time


def session_of(content: bytes) -> Any:
    # ONNX Runtime would report to its makers, from the moment that it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class Compiled(Payload):
    """From scaled features to one output, with a row per window."""

    content: Array  # bytes

    @cached_property
    def _session(self) -> Any:
        return session_of(self.content.tobytes())

    def __call__(self, features: Array) -> Array:
        step = max(1, _BLOCK_VALUES // features[0].size)
        if len(features) > step:
            return np.concatenate(
                [self(features[n : n + step]) for n in range(0, len(features), step)]
            )
        output: Array = self._session.run(None, {INPUT: features.astype(np.float32)})[0]
        return output.astype(np.float64)
