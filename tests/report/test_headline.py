"""A default run leads with its answer, and fits one small screen."""

import pytest

from tests.machines import QUICK


@pytest.mark.parametrize(
    "model, flags, labels",
    [
        ("mlp", "", "GPU time,Latency,Throughput,Memory"),
        ("text", "--cuda-graph", "GPU time,Latency,Throughput,Memory"),
        ("decoder", "--new-tokens 4", "First token,Next token,Throughput,Memory"),
    ],
)
def test_a_run_fits_16_lines_of_80_columns(standin, model, flags, labels):
    lines = standin.cli("run", standin.engine(model), *QUICK, *flags.split()).stdout.splitlines()
    assert [line[:12].strip() for line in lines[1:5]] == labels.split(",")
    assert len(lines) <= 16 and max(map(len, lines)) <= 80, "\n".join(lines)
