"""A plain generation loop on TensorRT-RTX, which shares no code with trtbench.

`python -m benchmarks.decoding_loop ENGINE PROMPT.npy NEW STRATEGY` prints its tokens, its median
time between two and its peak memory. The engine has Optimum's names, a prefill profile and a
decode profile.
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import tensorrt_rtx as trt
from cuda.bindings import driver


def cu(result):
    assert not result[0], result[0]
    return result[1] if result[1:] else None


class Buffer:
    def __init__(self, size, stream):
        self.device, self._stream = int(cu(driver.cuMemAlloc(size))), stream
        self._host = int(cu(driver.cuMemHostAlloc(size, 0)))
        self._bytes = (ctypes.c_ubyte * size).from_address(self._host)

    def write(self, array):
        np.frombuffer(self._bytes, array.dtype, array.size)[:] = array.ravel()
        cu(driver.cuMemcpyHtoDAsync(self.device, self._host, array.nbytes, self._stream))

    def read(self, start, count):
        cu(driver.cuMemcpyDtoHAsync(self._host, self.device + 4 * start, 4 * count, self._stream))
        cu(driver.cuStreamSynchronize(self._stream))
        return np.frombuffer(self._bytes, np.float32, count)


def main(path, prompt, new, strategy, repeats=4):
    prompt, new = np.load(prompt), int(new)
    cu(driver.cuInit(0))
    cu(driver.cuCtxSetCurrent(cu(driver.cuDevicePrimaryCtxRetain(cu(driver.cuDeviceGet(0))))))
    stream, logger = cu(driver.cuStreamCreate(1)), trt.Logger(trt.Logger.ERROR)
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(Path(path).read_bytes())
    configs, kept = [engine.create_runtime_config() for _ in range(2)], Path(f"{path}.loop-cache")
    kernels = configs[0].create_runtime_cache()
    if kept.exists():
        kernels.deserialize(kept.read_bytes())
    for config, name in zip(configs, ("eager", strategy), strict=True):
        own = getattr(trt.DynamicShapesKernelSpecializationStrategy, name.upper())
        config.dynamic_shapes_kernel_specialization_strategy = own
        config.set_runtime_cache(kernels)
    contexts = [engine.create_execution_context(config) for config in configs]
    contexts[1].set_optimization_profile_async(1, int(stream))
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    pairs = [(x, x.replace("past_key_values", "present")) for x in names if x.startswith("past")]
    _, heads, _, width = engine.get_tensor_shape(pairs[0][0])
    words, longest = engine.get_tensor_shape("logits")[-1], prompt.size + new
    caches = [[Buffer(4 * heads * longest * width, stream) for _ in pairs] for _ in range(2)]
    small = {x: Buffer(8 * longest, stream) for x in ("input_ids", "position_ids", "attention_mask")}
    logits = Buffer(4 * prompt.size * words, stream)
    small["attention_mask"].write(np.ones(longest, np.int64))
    for context in contexts:
        for name, buffer in (*small.items(), ("logits", logits)):
            context.set_tensor_address(name, buffer.device)

    def generate():
        ids, past, tokens, times = prompt, 0, [], []
        for step in range(new):
            context, length = contexts[step > 0], ids.size
            small["input_ids"].write(ids)
            small["position_ids"].write(np.arange(past, past + length))
            context.set_input_shape("input_ids", (1, length))
            context.set_input_shape("position_ids", (1, length))
            context.set_input_shape("attention_mask", (1, past + length))
            shape, read, written = (1, heads, past, width), caches[step % 2], caches[1 - step % 2]
            for (before, after), old, fresh in zip(pairs, read, written, strict=True):
                context.set_input_shape(before, shape)
                context.set_tensor_address(before, old.device)
                context.set_tensor_address(after, fresh.device)
            assert context.execute_async_v3(int(stream))
            tokens.append(int(logits.read((length - 1) * words, words).argmax()))
            ids, past = np.array(tokens[-1:]), past + length
            times.append(time.perf_counter())
        return tokens, np.diff(times)

    runs = [generate() for _ in range(int(repeats))]
    step_ms = float(np.median([times for _, times in runs[1:]])) * 1e3
    if not kept.exists():
        kept.write_bytes(bytes(kernels.serialize()))
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps({"tokens": runs[-1][0], "step_ms": step_ms, "host_peak": peak}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
