import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbench.files import dtypes
from trtbench.worker.backends.tensorrt.layer_kernels import Labels
from trtbench.worker.cuda.cupti import Bracket, Operation
from trtbench.worker.runtime.layout import Layout


def test_hwc8_pads_the_channels_and_puts_them_last():
    assert Layout("fp16", (1, 3, 224, 224), (50176, 1, 224, 1), 1, 8).size_bytes == 802_816
    values = np.arange(1, 13, dtype=np.float16).reshape(1, 3, 2, 2)
    packed = np.frombuffer(Layout("fp16", values.shape, (4, 1, 2, 1), 1, 8).pack(values), np.float16)
    assert packed[:16].tolist() == [1, 5, 9, 0, 0, 0, 0, 0, 2, 6, 10, 0, 0, 0, 0, 0]


def test_four_bit_values_fill_the_low_half_first():
    values = np.array([1, -2, 7]).astype(dtypes.numpy_dtype("int4"))
    assert Layout("int4", (3,)).pack(values) == b"\xe1\x07"


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp8", "fp4", "int4", "int64", "bool"])
@given(shape=st.lists(st.integers(0, 5), max_size=4).map(tuple))
def test_what_is_packed_unpacks(dtype, shape):
    values = np.asarray(np.random.default_rng(0).integers(0, 4, shape)).astype(dtypes.numpy_dtype(dtype))
    layout = Layout(dtype, shape)
    assert len(layout.pack(values)) == -(-values.size * dtypes.bits(dtype) // 8)
    np.testing.assert_array_equal(layout.unpack(layout.pack(values)), values)


def test_kernels_take_the_name_of_the_events_round_them():
    def ran(*calls):
        return [Operation(name, (name,), 0, 1, 0, call, 0) for name, call in calls]

    brackets = [Bracket(range(1, 20), 9.0), Bracket(range(2, 5), 1.5), Bracket(range(6, 9), 1.5)]
    reports = [("wait", 0.0), ("first", 1.5), ("second", 1.5)]
    labels = Labels(ran(("gemm", 3), ("memset", 6), ("gemm", 7), ("stray", 15)), brackets, reports)
    launch = ran(("gemm", 0), ("memset", 0), ("gemm", 0), ("stray", 0), ("unseen", 0))
    assert labels.of(launch) == ["first", "second", "second", None, None]
    assert labels.of(ran(("gemm", 0), ("memset", 0), ("memset", 0))) == [None, "second", "second"]
