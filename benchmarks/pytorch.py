"""The four ways of `compare model.py:make`, and PyTorch's times against a loop of its own."""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

MODELS = ("resnet50", "vit_base_patch16_224", "convnext_tiny", "bert")


def __getattr__(name):
    if name not in MODELS:
        raise AttributeError(name)
    return lambda: _make(name)


def _make(name):
    import timm
    import torch

    if name != "bert":
        return timm.create_model(name), (torch.randn(8, 3, 224, 224),)
    from transformers import BertConfig, BertModel

    return BertModel(BertConfig()), (torch.randint(30000, (8, 128)),)


def _loop(name):
    """Print each way's median ms between two events, with the GPU kept busy until all is queued."""
    import torch

    module, (x,) = _make(name)
    module, x = module.eval().cuda().half(), x.cuda()
    x = x.half() if x.is_floating_point() else x
    torch.cuda.set_stream(stream := torch.cuda.Stream())
    for call, has_graph in ((module, False), (module, True), (torch.compile(module), True)):
        times, graph = [], torch.cuda.CUDAGraph()
        with torch.inference_mode():
            call(x)
            if has_graph:
                with torch.cuda.graph(graph, stream=stream):
                    call(x)
            for _ in range(60):
                start, end = (torch.cuda.Event(enable_timing=True) for _ in "12")
                torch.cuda._sleep(10**6 if has_graph else 3 * 10**7)
                start.record()
                graph.replay() if has_graph else call(x)
                end.record()
                end.synchronize()
                times.append(start.elapsed_time(end))
        print(statistics.median(times[20:]))


def measure(bench):
    def flags(name):
        return f"benchmarks/pytorch.py:{name}", "--precision=fp16", "--no-transfers"

    def warm(name, way):
        bench.run(*flags(name), way, "--iterations=1", "--warmup=0s", "--share-gpu")

    with ThreadPoolExecutor() as threads:
        list(
            threads.map(warm, MODELS * 2, ["--provider=torch-compile"] * 4 + ["--runtime=rtx"] * 4)
        )
    bench.table("PyTorch", "Way", "GPU time over the loop's", "Latency and GPU time, in ms")
    for name in MODELS:
        result, _ = bench.compare(*flags(name), "--rounds=2")
        bench.row(name, "", result["conclusion"])
        loop = bench.python("-m", "benchmarks.pytorch", name).stdout.split()
        loop_ms = dict(zip(("eager", "eager graph", "compiled"), map(float, loop), strict=True))
        for run in result["runs"]:
            ms = {key: summary["median"] for key, summary in run["metrics"].items()}
            ratio = ms.get("gpu_ms", 0) / loop_ms.get(run["name"], ms.get("gpu_ms", 1))
            times = f"{ms['latency_ms']:.3f}, {ms.get('gpu_ms', 0):.3f}"
            bench.target(run["name"], f"{ratio:.3f}", times, abs(ratio - 1) <= 0.03)


if __name__ == "__main__":
    _loop(sys.argv[1])
