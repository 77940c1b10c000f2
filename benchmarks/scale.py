"""A 2 GB plan, and a million iterations."""

import json
import sys

import numpy as np

_SIDE = 16384  # four FP16 matrices of this side make 2 GiB


def _build_large(path):
    import tensorrt_rtx as trt

    builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    x, plain = network.add_input("x", trt.float16, (1, _SIDE)), trt.MatrixOperation.NONE
    rows = np.random.default_rng(0).standard_normal((4, 128, _SIDE), np.float32) / 128
    weights = [np.tile(each.astype(np.float16), (_SIDE // 128, 1)) for each in rows]
    for matrix in weights:
        constant = network.add_constant(matrix.shape, trt.Weights(matrix)).get_output(0)
        product = network.add_matrix_multiply(x, plain, constant, plain).get_output(0)
        x = network.add_activation(product, trt.ActivationType.TANH).get_output(0)
    network.mark_output(x)
    with open(path, "wb") as file:
        file.write(builder.build_serialized_network(network, builder.create_builder_config()))
    del logger


def measure(bench):
    large, tiny = bench.folder / "large.engine", bench.engine("one kernel")
    bench.python("-m", "benchmarks.scale", large)
    size = large.stat().st_size
    bench.table("Targets at scale", "Figure", "Target", "Measured")
    done = bench.cli("inspect", large, CUDA_VISIBLE_DEVICES="")
    bench.target(
        f"`inspect` of a {size / 1e9:.2f} GB plan with no GPU",
        "under 0.6 s and 150 MB",
        f"{done.seconds:.2f} s, {done.peak_bytes / 1e6:.0f} MB",
        done.seconds < 0.6 and done.peak_bytes < 150e6,
    )
    above = (bench.cli("run", large).peak_bytes - bench.cli("run", tiny).peak_bytes) / size
    bench.target(
        "Host memory to run it, above a tiny engine's", "at most 1.2 times its size", f"{above:.2f} times", above <= 1.2
    )
    large.unlink()
    path = bench.folder / "million.json"
    done = bench.cli("run", tiny, "--cuda-graph", "--no-transfers", "--iterations", 10**6, "-o", path)
    count = json.loads(path.read_text())["runs"][0]["metrics"]["gpu_ms"]["count"]
    bench.target(
        f"{count:,} iterations in each pass",
        "under 500 MB of memory, and a result under 1 MB",
        f"{done.peak_bytes / 1e6:.0f} MB, {path.stat().st_size / 1e6:.2f} MB",
        done.peak_bytes < 500e6 and path.stat().st_size < 1e6,
    )


if __name__ == "__main__":
    _build_large(sys.argv[1])
