"""Verdicts on logs that are pasted, quoted or partial."""

SUMMARY = """[I] === Performance summary ===
[I] Throughput: 400 qps
[I] GPU Compute Time: min = 1 ms, max = 9 ms, mean = {0} ms, median = {0} ms, percentile(99%) = 9 ms
"""
COMMAND = "TensorRT.trtexec [TensorRT v100300] # trtexec --loadEngine=net.plan"


def whole(ms, *lines):
    own = "".join(f"[I] {line}\n" for line in lines)
    return f"&&&& RUNNING {COMMAND}\n{own}{SUMMARY.format(ms)}&&&& PASSED {COMMAND}\n"


def write(host, **files):
    for name, text in files.items():
        host.write(name.replace("__", "/").replace("_", "."), text)


def test_the_blocks_of_one_file_are_not_a_history(host):
    write(host, a_txt=SUMMARY.format(2) + SUMMARY.format(8), b_txt=SUMMARY.format(4))
    assert "no case in common" in host.error("compare", "a.txt", "b.txt")


def test_a_readme_among_past_jobs_is_named_and_left_out(host):
    write(host, past__1_log=whole(2), past__README_md=whole(8), new_log=whole(2.01))
    result = host.json("compare", "past", "new.log")
    assert result["comparisons"][0]["base"] == 2
    assert any("'net in README.md'" in each["message"] for each in result["warnings"])


def test_a_log_s_part_of_the_memory_is_not_gated(host):
    memory = "[TRT] Total Weights Memory: 8388608 bytes"
    write(host, a_log=whole(2, memory), b_log=whole(2.1, memory))
    assert "engine memory" in host.error("compare", "a.log", "b.log", "--gate=engine-memory").replace("-", " ")


def test_logs_of_two_orin_modules_are_unlike(host):
    write(host, a_log=whole(2, "SMs: 8"), b_log=whole(2.1, "SMs: 16"))
    assert "sm_count: base 8, new 16" in host.error("compare", "a.log", "b.log")
