"""What a repair costs in time."""

from dataclasses import replace
from pathlib import Path

from trtbench.errors import TrtbenchError
from trtbench.measure.harness import Harness
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.diagnosis import Diagnosis
from trtbench.spec.investigation import TimingPair
from trtbench.spec.settings import RunSettings


def with_cost(harness: Harness, diagnosis: Diagnosis, pair: TimingPair, settings: RunSettings) -> Diagnosis:
    """The diagnosis with the repaired engine's time over the faulty one's, or with why not."""
    from trtbench.compare.live import Side, compare_live  # late, since it needs NumPy

    timing = RunSettings(
        inputs=(pair.inputs,),
        warmup_s=settings.warmup_s,
        duration_s=settings.duration_s,
        iterations=settings.iterations,
        rounds=settings.rounds,
        runtime=settings.runtime,
        device=settings.device,
        share_gpu=settings.share_gpu,
        plugins=settings.plugins,
        allow_host_code=settings.build.version_compatible or bool(settings.build.serialized_plugins),
        timeout_s=settings.timeout_s,
        context=settings.context,
    )
    sides = [Side(Path(pair.faulty), timing), Side(Path(pair.repaired), timing)]
    try:  # by force, since the repair may have added outputs
        result = compare_live(harness, sides, CompareSettings(gate=("gpu",), force=True))
    except TrtbenchError as error:
        note = f"The repair's cost was not measured. {error.message}"
        return replace(diagnosis, notes=[*diagnosis.notes, note])
    row = next(row for row in result.comparisons if row.gated)
    return replace(diagnosis, time_ratio=row.ratio, time_interval=row.interval)
