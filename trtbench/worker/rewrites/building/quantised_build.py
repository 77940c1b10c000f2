"""An INT8, FP8 or INT4 engine that is right, made from the checked 16-bit model."""

import contextlib
from dataclasses import replace

from trtbench.errors import InputError
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.result import AppliedRewrite, BuildCheck
from trtbench.worker.rewrites import RewriteOptions
from trtbench.worker.rewrites.catalog import NamedRewrite
from trtbench.worker.rewrites.checking import summary
from trtbench.worker.rewrites.checking.kernels import CannotRun
from trtbench.worker.rewrites.fp16.selection import Fp32Selection
from trtbench.worker.rewrites.model_file import written_name

from .attempts import Attempt, Attempts
from .checker import NOT_WRITTEN, Checker
from .converter import Converter
from .fp16_build import Fp16Build
from .quantiser import Quantiser


class QuantisedBuild:
    """The build of one model that is quantised. `converting` has "fp16" and the later rewrites."""

    def __init__(
        self, checker: Checker, attempts: Attempts, converting: list[NamedRewrite], options: RewriteOptions
    ) -> None:
        self._checker = checker
        self._attempts = attempts
        has_int8_conv = attempts.builder.has_int8_conv
        self._quantiser = Quantiser(checker, options.settings, for_cpu=False, has_int8_conv=has_int8_conv)
        self._base = checker.flow.model  # what is quantised, which may become its conversion
        self._converter: Converter | None = None
        settings = self._for_conversion(options.settings) if converting else BuildSettings()
        self._selection = Fp32Selection(checker.flow, settings)
        if converting:
            self._converter = Converter(self._selection, converting, options)

    def _for_conversion(self, settings: BuildSettings) -> BuildSettings:
        """Here NAME:fp16 only keeps a node from being quantised, and overrules no FP32."""
        named = self._quantiser.named
        in_fp32 = {written_name(node): "fp32" for node in named if named[node] == "fp32"}
        return replace(settings, layer_precisions=in_fp32, layer_output_types={})

    def run(self) -> tuple[Attempt, BuildCheck]:
        """The engine that is to be written, and how it was checked."""
        checker, quantiser = self._checker, self._quantiser
        wide = Fp16Build(checker, self._attempts, self._selection, self._converter)
        wide.read_inputs()
        quantiser.require_real_samples()
        converted = wide.model_alone()
        self._base = converted.model if converted else self._base
        quantiser.survey(self._selection.in_fp32() if converted else ())
        if why := checker.why_unchecked():
            check = checker.unchecked(why)
            attempt = self._attempts.from_changed(quantiser.apply(self._base))
        else:
            quantiser.search(self._base, checker.on_cpu)
            attempt, check = self._check_engine()
        record, check = quantiser.finish(check)
        applied = AppliedRewrite(name=record.to, nodes=len(record.nodes))
        conversion = converted.conversion if converted else None
        rewrites = [*converted.rewrites, applied] if converted else [applied]
        return Attempt(attempt.engine, attempt.model, conversion, rewrites, (), record), check

    def _check_engine(self) -> tuple[Attempt, BuildCheck]:
        checker = self._checker
        attempt = self._attempts.from_changed(self._quantiser.apply(self._base))
        try:
            attempt = self._mend_on_gpu(attempt)
        except CannotRun as error:
            return attempt, summary.passed(checker.reference, ["cpu"], checker.task, str(error))
        return attempt, summary.passed(checker.reference, ["cpu", "gpu"], checker.task)

    def _mend_on_gpu(self, first: Attempt) -> Attempt:
        """The `first` engine if it is right, or else one with less quantised that is."""
        checker, attempts, quantiser = self._checker, self._attempts, self._quantiser
        with checker.on_gpu(attempts, first) as engine:
            fault = checker.fault_in_engine(engine)
        if not fault:
            return first
        for blocks in quantiser.fallbacks():
            with contextlib.suppress(InputError, CannotRun):  # this one may not build, or load
                attempt = attempts.from_changed(quantiser.apply(self._base, blocks))
                with checker.on_gpu(attempts, attempt) as engine:
                    if not checker.fault_in_engine(engine):
                        quantiser.narrow_to(blocks, "engine")
                        return attempt
        remedy = (
            "Its model is right on the CPU, and quantising less does not mend it, so the fault may "
            f"be TensorRT's. {NOT_WRITTEN}"
        )
        raise summary.refusal(checker.title, fault, None, remedy, was_searched=False)
