"""ONNX Runtime on the CPU, for a model of one node. A build's check runs each node by itself."""

import re
from collections.abc import Mapping
from typing import Any

import onnxruntime

from trtbench.files.dtypes import Array

OrtValue = Any  # a tensor or a sequence, of types that NumPy may lack


class NodeSession:
    """A session that computes a serialised model as it is written, with no optimisation."""

    def __init__(self, model: bytes, uses_all_cores: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # There are many sessions, and each would keep its memory and its spinning threads.
        options.enable_cpu_mem_arena = False
        options.intra_op_num_threads = 0 if uses_all_cores else 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def run(self, output_names: list[str], inputs: Mapping[str, OrtValue]) -> list[OrtValue]:
        outputs: list[OrtValue] = self._session.run_with_ort_values(output_names, inputs)
        return outputs


def wrap_array(array: Array) -> OrtValue:
    """An array of one of NumPy's own types as a tensor, which shares its memory if it can."""
    contiguous = array if array.flags.c_contiguous and array.flags.aligned else array.copy()
    return onnxruntime.OrtValue.ortvalue_from_numpy(contiguous)


def reason_of(error: Exception) -> str:
    """The first line of an error of ONNX Runtime's, without the codes that come before it."""
    message = re.split(r"Status Message: | : [A-Z_]+ : ", str(error))[-1]
    return message.partition("\n")[0].strip()
