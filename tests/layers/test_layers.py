import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbench.layers.attribution import Traced, attribute, shared_times
from trtbench.measure.assembly import assemble
from trtbench.spec.check_settings import Limits
from trtbench.spec.result import LayerProfile, Process, Run
from trtbench.spec.trial import Record

from .layer_cases import layer


def test_overlap_is_shared_and_gaps_are_idle():
    run = [
        Traced("gemm", "a", 1000, 5000, 7),
        Traced("pool", "b", 3000, 7000, 9),
        Traced("memset", None, 8000, 8500, 7),
        Traced("bias", "a", 9000, 10000, 7),
    ]
    layers, profile = attribute([run])
    assert [(row.name, row.ms, row.kernels) for row in layers] == [
        ("a", 0.004, ["gemm", "bias"]),
        ("b", 0.003, ["pool"]),
    ]
    assert (profile.idle_ms, profile.unattributed_ms) == (0.0015, 0.0005)
    assert [(span.stream, span.layer) for span in profile.timeline] == [(0, 0), (1, 1), (0, None), (0, 0)]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 30)), min_size=1, max_size=20))
def test_shared_times_sum_to_the_time_that_the_gpu_was_busy(spans):
    run = [Traced("k", None, start, start + length, 0) for start, length in spans]
    busy = set()
    for kernel in run:
        busy.update(range(kernel.start_ns, kernel.end_ns))
    assert sum(shared_times(run)) == pytest.approx(len(busy))


def test_a_run_has_the_mean_of_the_processes_that_timed_the_same_layers_in_the_same_way():
    def record(method, **times):
        run = Run(
            name="",
            layers=[layer(name, ms) for name, ms in times.items()],
            layer_profile=LayerProfile(method=method),
            processes=[Process(samples={"gpu_ms": [1.0] * 5000})],
        )
        return Record(run=run)

    records = [record("cupti", a=1, b=2), record("cupti", b=4, a=2)]
    records += [record("profiler", a=9, b=9), record("cupti", a=9)]
    run = assemble("net", records, Limits())
    assert [(row.name, row.ms) for row in run.layers] == [("a", 1.5), ("b", 3)]
    assert [process.layer_ms for process in run.processes] == [[1, 2], [2, 4], None, None]
    assert sum(len(process.samples["gpu_ms"]) for process in run.processes) == 10_000
