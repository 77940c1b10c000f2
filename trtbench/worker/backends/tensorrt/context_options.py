"""The flags that set an execution context's options."""

from typing import TYPE_CHECKING

from trtbench.errors import InputError
from trtbench.spec.context_settings import ContextSettings
from trtbench.worker.cuda.driver import Event, Stream

if TYPE_CHECKING:
    from .engine_runner import EngineRunner

_NVTX = {"none": "NONE", "names": "LAYER_NAMES_ONLY", "detailed": "DETAILED"}


def apply_options(runner: "EngineRunner", options: ContextSettings) -> None:
    trt = runner.engine.trt
    context = runner.api
    if options.nvtx:
        _set_nvtx(runner, options.nvtx)
    elif getattr(getattr(context, "nvtx_verbosity", None), "name", None) == "DETAILED":
        _handle_details(runner)
    if options.own_aux_streams:
        trt.require(context, "set_aux_streams", "--own-aux-streams")
        runner.aux_streams = [Stream().address for _ in range(runner.engine.aux_streams or 0)]
        if not runner.aux_streams:
            trt.log.warn(
                "no-effect",
                "--own-aux-streams did nothing: the engine uses no auxiliary streams. Build it with --max-aux-streams.",
            )
    if options.input_consumed:
        runner.input_consumed = Event(timing=False)
        with trt.checked("set the input-consumed event", InputError):
            context.set_input_consumed_event(int(runner.input_consumed.handle))
    if (limit := options.persistent_l2_bytes) is not None:
        with trt.checked("honour --persistent-l2", InputError):
            context.persistent_cache_limit = limit
            if context.persistent_cache_limit != limit:
                trt.log.errors.append("the limit was not kept")


def _handle_details(runner: "EngineRunner") -> None:
    """A context starts with its engine's verbosity, and detailed information slows the enqueue."""

    def keep_details(keeps: bool) -> None:
        levels = runner.engine.trt.api.ProfilingVerbosity
        runner.api.nvtx_verbosity = levels.DETAILED if keeps else levels.LAYER_NAMES_ONLY

    if runner.engine.plan.names_only:
        keep_details(False)
    else:
        runner.model.worker.detail_switches.append(keep_details)


def _set_nvtx(runner: "EngineRunner", level: str) -> None:
    trt = runner.engine.trt
    verbosities = trt.require(trt.api, "ProfilingVerbosity", "--nvtx")
    wanted = getattr(verbosities, _NVTX[level])
    with trt.checked(f"honour --nvtx {level}", InputError):
        runner.api.nvtx_verbosity = wanted
    if runner.api.nvtx_verbosity != wanted:
        trt.log.warn(
            "no-effect",
            f"--nvtx {level} asks for more than the engine was built to tell. "
            "Build it again with --embed-layer-details.",
        )
