"""The four TensorRT packages, and every difference between them and between their releases.

Differences are found by looking for the feature: TensorRT-RTX calls itself version 1.
"""

import contextlib
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

from trtbench.errors import InputError, MachineError, TrtbenchError
from trtbench.spec.backends import TENSORRT_TITLES
from trtbench.spec.plan import Header
from trtbench.spec.settings import Flavour
from trtbench.worker import install_advice

from .log import Log

MODULES: dict[Flavour, str] = {
    "tensorrt": "tensorrt",
    "rtx": "tensorrt_rtx",
    "lean": "tensorrt_lean",
    "dispatch": "tensorrt_dispatch",
}
_DTYPES = {"FLOAT": "fp32", "HALF": "fp16"}


def how_to_install(flavour: Flavour, version: str | None = None) -> str:
    return install_advice.tensorrt(MODULES[flavour], version)


def candidates(requested: Flavour | None, header: Header | None) -> list[Flavour]:
    """The flavours that could load a plan with this header, best first."""
    if requested:
        return [requested]
    if header is None:
        return list(MODULES)
    return ["rtx"] if header.flavour == "rtx" else ["tensorrt", "lean", "dispatch"]


def dtype_name(dtype: Any) -> str:
    return _DTYPES.get(dtype.name, str(dtype.name).lower())


class TensorRT:
    """The TensorRT package in use: the first of `flavours` that imports. `api` is its module."""

    def __init__(self, flavours: list[Flavour], log: Log, built_with: str | None = None) -> None:
        self.flavour, self.api = import_first(flavours, built_with)
        self.version = str(self.api.__version__)
        self.title = f"{TENSORRT_TITLES[self.flavour]} {self.version}"
        self.log = log
        self.logger = log.make_logger(self.api)

    def require(self, owner: Any, feature: str, flag: str) -> Any:
        """`owner.feature`, or an error that says that `flag` cannot work here."""
        if not hasattr(owner, feature):
            raise InputError(f"{self.title} does not support {flag}.", f"Leave out {flag}.")
        return getattr(owner, feature)

    def dtype(self, name: str, flag: str) -> Any:
        member = next((key for key, ours in _DTYPES.items() if ours == name), name.upper())
        return self.require(self.api.DataType, member, f"{name} in {flag}")

    def make(self, kind: str) -> Any:
        """A Runtime or a Builder."""
        self.log.errors.clear()
        try:
            return getattr(self.api, kind)(self.logger)
        except (TypeError, RuntimeError):  # how the bindings report a constructor that failed
            message = f"{self.title} cannot start its {kind.lower()}."
            raise self.log.failure(message, MachineError) from None

    @contextlib.contextmanager
    def checked(self, doing: str, kind: type[TrtbenchError] = MachineError) -> Iterator[None]:
        """Raise `kind` if a call within this fails. Many only log an error, and others raise."""
        self.log.errors.clear()
        try:
            yield
        except (RuntimeError, ValueError) as error:
            self.log.errors.append(str(error))
        if self.log.errors:
            raise self.log.failure(f"{self.title} could not {doing}.", kind)

    def shape_values(self, engine: Any, name: str, profile: int) -> Any:
        """A shape tensor's min, opt and max. The keywords of this call are mislabelled."""
        if hasattr(engine, "get_tensor_profile_values"):
            return engine.get_tensor_profile_values(profile, name)
        bounds = engine.get_profile_shape_input(profile, name)
        if len(bounds[0]) < math.prod(engine.get_tensor_shape(name)):
            raise InputError(
                f"{self.title} does not tell the whole range of the shape tensor '{name}'.",
                "Use TensorRT 10 or later, or make that input a constant.",
            )
        return bounds

    def has_implicit_batch(self, engine: Any) -> bool:
        """Whether it has, which only 8.6 allows. Later releases warn when they are asked."""
        return not hasattr(engine, "get_tensor_profile_values") and bool(
            getattr(engine, "has_implicit_batch_dimension", False)
        )

    def scratch_bytes(self, engine: Any, profile: int | None = None, streams_weights: bool = False) -> int:
        """Activation memory for one profile or, where that cannot be asked, for them all."""
        name = "get_device_memory_size_for_profile"
        if profile is not None and (hasattr(engine, name) or hasattr(engine, f"{name}_v2")):
            size = int(self._newest(engine, name, lambda ask: ask(profile)))
            if streams_weights and hasattr(engine, name) and size == getattr(engine, name)(profile):
                # From 10.1 to 10.11 the `_v2` call is really the older one, which omits this.
                size += engine.weight_streaming_scratch_memory_size
                return min(size, self.scratch_bytes(engine))
            return size
        return int(self._newest(engine, "device_memory_size", lambda size: size))

    def _newest(self, owner: Any, name: str, use: Callable[[Any], Any]) -> Any:
        """Use a member's `_v2` form, unless it logs an error, as engines before 10.1 do."""
        errors = self.log.errors
        logged = len(errors)
        if hasattr(owner, f"{name}_v2"):
            value = use(getattr(owner, f"{name}_v2"))
            if len(errors) == logged or not hasattr(owner, name):
                return value
            errors.clear()
        return use(getattr(owner, name))

    def bare_context(self, engine: Any, config: Any) -> Any:
        """A context whose activation memory is still to be given."""
        strategy = getattr(self.api, "ExecutionContextAllocationStrategy", None)
        if strategy is None:
            return engine.create_execution_context_without_device_memory()
        if config is None:
            return engine.create_execution_context(strategy.USER_MANAGED)
        config.set_execution_context_allocation_strategy(strategy.USER_MANAGED)
        return engine.create_execution_context(config)

    def give_scratch(self, context: Any, address: int, size: int) -> None:
        if hasattr(context, "set_device_memory"):
            context.set_device_memory(address, size)
            if not self.log.errors or not hasattr(type(context), "device_memory"):
                return
            self.log.errors.clear()  # as in `_newest`
        context.device_memory = address

    def network_flags(self, weakly_typed: bool) -> int:
        """Builders that have precision flags also need to be told when to go by the model."""
        flags = self.api.NetworkDefinitionCreationFlag
        if self.is_before_10:
            if not weakly_typed and not hasattr(flags, "STRONGLY_TYPED"):
                raise InputError(
                    f"{self.title} cannot take a model's types as they are.",
                    "--strongly-typed, --weights-only, weight streaming and `debug` in FP16 need TensorRT 10 or later.",
                )
            return 1 << int(flags.EXPLICIT_BATCH)  # 8.6; implied ever since
        return 0 if weakly_typed else 1 << int(flags.STRONGLY_TYPED)

    @property
    def is_before_10(self) -> bool:
        """Whether batches must be called explicit, and contexts share no profile unasked."""
        return not hasattr(self.api, "ExecutionContextAllocationStrategy")

    @property
    def has_precision_flags(self) -> bool:
        return hasattr(self.api.BuilderFlag, "FP16")

    @property
    def compiles_at_load(self) -> bool:
        """TensorRT-RTX makes its kernels on the user's GPU, so it caches those and not timings."""
        return hasattr(self.api, "IRuntimeCache")


def import_first(flavours: list[Flavour], built_with: str | None) -> tuple[Flavour, Any]:
    """The first of these that imports, and its module."""
    broken = []
    for flavour in flavours:
        try:
            module = importlib.import_module(MODULES[flavour])
        except Exception as error:  # a missing library surfaces as OSError or RuntimeError too
            if not (isinstance(error, ModuleNotFoundError) and error.name == MODULES[flavour]):
                broken.append(f"{TENSORRT_TITLES[flavour]} is installed but does not import: {error}")
            continue
        if hasattr(module, "Runtime"):  # and not a folder that happens to have the name
            return flavour, module
    first = flavours[0]
    missing = f"{TENSORRT_TITLES[first]} is not installed."
    if built_with:
        missing = f"The engine needs {TENSORRT_TITLES[first]} {built_with}, which is not installed."
    remedy = how_to_install(first, built_with)
    if "rtx" in flavours[1:] and how_to_install("rtx") != remedy:
        remedy += f"\nTensorRT-RTX would do too. {how_to_install('rtx')}"
    raise MachineError("\n".join(broken) or missing, remedy)
