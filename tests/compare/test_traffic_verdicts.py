import pytest

ROUNDS = ("--rounds", "3", "--warmup", "0s")


def rows(result):
    return {(row["metric"], row.get("statistic")): row for row in result["comparisons"]}


def test_the_gates_of_latency_judge_requests(standin):
    sides = standin.engine("batched"), standin.engine("batched-deep")
    flags = ("--rate=800/s", "--gate=p99,latency", *ROUNDS)
    found = rows(standin.json("compare", *sides, *flags, code=1))
    assert found.keys() == {("request_ms", "p99"), ("request_ms", "median")}
    assert found["request_ms", "p99"]["ratio"] > 2.2  # the service only doubles


@pytest.mark.parametrize(
    "order, rate, code, verdict, said",
    [
        (1, "1800/s", 1, "regressed", "new is overloaded"),
        (-1, "1800/s", 0, "improved", "base is overloaded"),
        (1, "9000/s", 1, "inconclusive", "both sides are overloaded"),
    ],
)
def test_overload_decides_whatever_the_gate(standin, order, rate, code, verdict, said):
    sides = [standin.engine("batched"), standin.engine("batched-deep")][::order]
    flags = ("--rate", rate, "--gate=memory", "--threshold=50%", *ROUNDS)
    result = standin.json("compare", *sides, *flags, code=code)
    assert rows(result)["request_ms", "median"]["verdict"] == verdict
    assert said in result["conclusion"]


def test_a_stored_load_is_replayed_and_another_is_refused(standin):
    engine = standin.engine("batched")
    standin.write("trace.txt", "\n".join(str(i / 500) for i in range(200)))
    flags = ("--arrivals=trace.txt", "--max-batch=4", "--max-delay=3ms")
    standin.cli("run", engine, *flags, "-o", "base.json")
    result = standin.json("compare", "base.json", engine, "--gate=p99")
    assert rows(result)["request_ms", "p99"]["ratio"] == pytest.approx(1, abs=0.01)
    assert result["runs"][0]["load"]["mean_batch"] == 2
    standin.cli("run", engine, "--batch=4", "-o", "closed.json")
    assert "rate: base 500/s, new none" in standin.error("compare", "base.json", "closed.json")
    standin.write("trace.txt", "\n".join(str(i // 2 / 250) for i in range(201)))
    assert "arrivals: base trace" in standin.error("compare", "base.json", engine)


def test_a_suite_serves_and_holds_its_cases_to_their_baseline(standin):
    standin.write("suite/trace.txt", "\n".join(str(i / 500) for i in range(200)))
    text = """
[defaults]
model = "{}"
gate = "p99"
iterations = 200

[[case]]
name = "swept"
rate = ["300/s", "600/s"]
arrivals = "poisson"

[[case]]
name = "replayed"
arrivals = "trace.txt"
max-p99 = "0.6ms"
"""
    standin.write("suite/s.toml", text.format(standin.engine("batched")))
    standin.cli("suite", "suite/s.toml", "--save-baseline=base.json")
    standin.cli("suite", "suite/s.toml", "--baseline=base.json")
    standin.write("suite/s.toml", text.format(standin.engine("batched-deep")))
    result = standin.json("suite", "suite/s.toml", "--baseline=base.json", code=1)
    failed = [row["name"] for row in result["comparisons"] if row["failed"]]
    assert failed == ["swept rate=300/s", "swept rate=600/s", "replayed"]
    assert not result["runs"][2]["limits"][0]["passed"]
    assert standin.read_json("base.json")["runs"][0]["load"]
