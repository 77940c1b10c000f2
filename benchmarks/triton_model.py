"""A model for Triton's Python backend, which sleeps for as long as the stand-in's takes."""

import time

import triton_python_backend_utils as backend


class TritonPythonModel:
    def execute(self, requests):
        start = time.perf_counter()
        tensors = [backend.get_input_tensor_by_name(request, "x") for request in requests]
        arrays = [tensor.as_numpy() for tensor in tensors]
        replies = [backend.InferenceResponse([backend.Tensor("y", x)]) for x in arrays]
        seconds = 0.3 * (1 + sum(x.size for x in arrays) / 1000)
        time.sleep(max(start + seconds - time.perf_counter(), 0))
        return replies
