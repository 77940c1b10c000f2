"""Options of TensorRT's execution context."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from trtbench.errors import InputError
from trtbench.units import COUNT, SIZES, parse_bytes, parse_fraction, parse_int, parse_word

from .declaration import Flag, Settings, setting

_context = partial(setting, group="advanced", needs="engine", replay=True, comparability="shown", rebuild=False)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class ContextSettings(Settings):
    """How each execution context is made and used."""

    allocation: Literal["static", "profile", "shapes"] = _context(
        "static", Flag("--allocation", "Size activation memory for every profile (static, the "
                       "default), this profile, or these shapes.", "static|profile|shapes", parse_word))
    own_aux_streams: bool = _context(
        False, Flag("--own-aux-streams", "Supply the auxiliary streams, rather than have TensorRT make them."))
    weight_budget: str | None = _context(
        None, Flag("--weight-budget", "Streamed weights kept on the GPU: 50%, 2GiB or auto.", "AMOUNT", parse_word))
    persistent_l2_bytes: int | None = _context(
        None, Flag("--persistent-l2", "L2 cache set aside for activations.", "SIZE", parse_bytes),
        within=SIZES)
    input_consumed: bool = _context(
        False, Flag("--input-consumed", "Start each copy in once the last inference has read its inputs."))
    debug_sync: bool = _context(
        False, Flag("--debug-sync", "First run once, synchronising after each layer."),
        replay=False)
    debug_tensors: str | None = _context(
        None, Flag("--debug-tensors", "Save marked tensors here as .npy.", "DIR", file="written"),
        replay=False)
    nvtx: Literal["none", "names", "detailed"] | None = _context(
        None, Flag("--nvtx", "Marks for Nsight: none, names or detailed.", "LEVEL", parse_word),
        replay=False)
    rtx_graph: bool = _context(False, Flag("--rtx-graph", "Use TensorRT-RTX's own graph capture."))
    specialization: Literal["eager", "lazy", "none"] | None = _context(
        None, Flag("--specialization", "TensorRT-RTX's kernels for dynamic shapes: eager (the "
                   "default), lazy or none.", "WHEN", parse_word))
    dla_core: int | None = _context(
        None, Flag("--dla-core", "Use this DLA core.", "N", parse_int),
        rebuild=True, within=(0, COUNT))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.resident_weight_bytes(streamable=0, automatic=0)  # to refuse a malformed budget

    def resident_weight_bytes(self, streamable: int, automatic: int) -> int:
        """How much of the streamable weights `weight_budget` keeps on the GPU."""
        budget = self.weight_budget
        if budget is None:
            return streamable
        if budget == "auto":
            return automatic
        if not budget.endswith("%"):
            return min(parse_bytes(budget), streamable)
        if parse_fraction(budget) > 1:
            raise InputError(f"A weight budget cannot be {budget}.", "Use 0% to 100%.")
        return round(streamable * parse_fraction(budget))
# fmt: on
