"""Figures that were right, and could be read as something else."""

import re
from dataclasses import replace

import pytest

from tests import results
from trtbench.report.formats import registry
from trtbench.report.sections.shortening import cut
from trtbench.spec.result import GpuUse, Result, Work


@pytest.mark.parametrize("inputs", range(1, 7))
def test_a_heading_gives_a_shape_whole_or_not_at_all(inputs):
    shapes = {f"input_{index}": [1, 2000 + index, 232] for index in range(inputs)}
    text = registry.render(Result(runs=[results.run(shapes=shapes)]), "table")
    heading = text.partition("GPU time")[0]
    shown = re.findall(r"input_\d:1x200\dx232", heading)
    assert ".." not in heading
    assert len(shown) == inputs or f" +{inputs - len(shown)} more" in heading


def test_a_cut_between_digits_is_no_range():
    assert cut("1234567890" * 3, 14) == "123[..]4567890"


def test_the_card_s_use_is_of_the_same_time_as_its_rates():
    def report(inferences_per_s):
        use = GpuUse(tensor_cores=0.04, inferences_per_s=inferences_per_s)
        run = results.profiled_run(gpu_use=use, work=Work(tflops_per_s=96))
        return " ".join(registry.render(Result(runs=[run]), "table").split())

    assert "4% of the tensor cores, with inferences back to back" in report(495)
    waiting = "16% of the tensor cores, while the GPU works. Back to back, it waits for 75%"
    assert waiting in report(125)


def test_a_new_metric_moves_no_csv_column():
    run = results.run()
    newer = replace(run, metrics=run.metrics | {"later_ms": results.summary(1)})
    old = registry.render(Result(runs=[run]), "csv").splitlines()[0]
    new = registry.render(Result(runs=[newer]), "csv").splitlines()[0]
    assert new.startswith(f"{old},later_ms_count")
