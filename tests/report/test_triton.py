"""The Triton configs of samples that are put together."""

import numpy as np

from benchmarks.graph import Graph
from tests.capacity.test_capacity import served_config, triton_config
from tests.run.test_samples import folder

SAMPLES = ("--input", "samples", "--max-batch", "3", "--cuda-graph")


def graphs(text):
    specs = triton_config(text).optimization.cuda.graph_spec
    return [(spec.batch_size, *spec.input["ids"].dim) for spec in specs]


def test_each_bucket_gets_a_model_with_its_profile_and_graphs(standin):
    folder(standin, [4, 32, 5])
    flags = (*SAMPLES, "--buckets=8,16,32", "--pad", "ids=7", "-o", "r.json")
    text = served_config(standin, standin.onnx("pooled"), *flags)
    assert "'ids' with 7: axis 1 to 32" in text and "'mask' with 0" in text
    models = {8: standin.read("c.bucket-8.pbtxt"), 16: standin.read("c.bucket-16.pbtxt"), 32: text}
    for profile, (length, model) in enumerate(models.items()):
        assert triton_config(model).instance_group[0].profile == [str(profile)]
        assert graphs(model) == [(size, length) for size in (1, 2, 3)]
        assert ("NOT MEASURED" in model) == (length == 16)
    printed = standin.cli("show", "r.json", "--format=triton").stdout
    assert triton_config(printed) == triton_config(text)
    stale = standin.copy(standin.folder / "c.bucket-8.pbtxt", "c.bucket-4.pbtxt")
    standin.cli("show", "r.json", "-o", "c.pbtxt")
    assert not stale.exists()
    standin.run("pooled", *SAMPLES, "--rate=99/s", "--max-p99=1us", "-o", "c.pbtxt", code=1)
    assert triton_config(standin.read("c.pbtxt")) == triton_config(text)
    standin.write("c.bucket-8.pbtxt", 'name: "mine"\n')
    assert "would replace a Triton config" in standin.error("show", "r.json", "-o", "c.pbtxt")
    standin.error("show", "r.json", "-o", "d.pbtxt", "-o", "json:d.bucket-8.pbtxt")
    assert not (standin.folder / "d.pbtxt").exists()


def test_padding_to_the_longest_does_not_pass_for_measured(standin):
    folder(standin, [4, 32])
    text = served_config(standin, standin.engine("pooled"), *SAMPLES)
    assert text.splitlines()[1].startswith("# NOT MEASURED")
    assert not triton_config(text).optimization.cuda.graphs


def test_samples_of_one_length_keep_their_graphs(standin):
    (standin.folder / "samples").mkdir()
    for index in range(4):  # so that the last batch is not full
        np.save(standin.folder / "samples" / f"{index}.npy", np.full((1, 5), index, "f"))
    g = Graph(np.float32)
    g.output(g.op("Neg", g.input("ids", ["n", 5])), "y", ["n", 5])
    text = served_config(standin, g.save(standin.folder / "m.onnx"), *SAMPLES, "--max-delay=1ms")
    assert graphs(text) == [(1, 5), (2, 5), (3, 5)]
    g.output(g.op("Transpose", "y"), "turned", [5, "n"])
    text = served_config(standin, g.save(standin.folder / "m.onnx"), *SAMPLES)
    assert "'turned' is no batch" in text
