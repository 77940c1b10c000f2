"""ONNX Runtime, which runs ONNX models on one of its providers."""

from trtbench.spec.backends import Backend

# The option that each setting becomes.
OPTIONS: dict[str, dict[str, str]] = {
    "cpu": {},
    "cuda": {"build.tf32": "use_tf32"},
    "tensorrt": {
        "build.workspace_bytes": "trt_max_workspace_size",
        "build.opt_level": "trt_builder_optimization_level",
        "build.max_aux_streams": "trt_auxiliary_streams",
    },
    "tensorrt-rtx": {
        "build.workspace_bytes": "nv_max_workspace_size",
        "build.shared_memory_bytes": "nv_max_shared_mem_size",
        "runtime_cache": "nv_runtime_cache_path",
    },
}
_RANGES = ("build.min_shapes", "build.opt_shapes", "build.max_shapes")
_ALSO = {
    "tensorrt": (*_RANGES, "build.precision"),
    "tensorrt-rtx": (*_RANGES, "opt_profile", "use_runtime_cache"),
}
BACKENDS = tuple(
    Backend(
        provider=name,
        module=f"{__name__}.backend",
        titles={"onnxruntime": "ONNX Runtime"},
        capabilities=frozenset(() if name == "cpu" else ("gpu", "streams")),
        translates=frozenset((*options, *_ALSO.get(name, ()))),
        # A GPU provider's options name files and libraries.
        safe_options=("intra_op_num_threads", "inter_op_num_threads") if name == "cpu" else (),
        parts=("onnxruntime",) if name == "cpu" else (),
    )
    for name, options in OPTIONS.items()
)
