import textwrap
from dataclasses import replace

import pytest

from tests.trtexec_samples import LAYERS, SET_UP, listing, log, run_of, runs_of, summary, table, write
from trtbench.compare.stored import load
from trtbench.errors import InputError

FLAGS = "--loadEngine=models/net.engine --useCudaGraph --infStreams=12 --shapes=pixels:8x3x32x32"
MEMORY = "[I] [TRT] Total Weights Memory: 8388608"


def folded(text, width):
    pieces = []
    for line in text.split("\n"):
        pieces += [line[at : at + width] for at in range(0, len(line) or 1, width)]
    return "\n".join(pieces)


def trimmed(text, width):
    return "\n".join(line.rstrip(" ") for line in folded(text, width).split("\n"))


def at_spaces(text, width):
    lines = text.split("\n")
    return "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in lines)


def quoted(text, width):
    return "> " + folded(text, width).replace("\n", "\n> ")


def labelled(text, width):
    return folded("0: " + text.replace("\n", "\n0: "), width)


@pytest.mark.parametrize("wrap, narrowest", [(folded, 16), (trimmed, 30), (quoted, 16), (labelled, 20)])
@pytest.mark.parametrize("name_first", [False, True])
def test_a_log_reads_the_same_at_any_width(tmp_path, wrap, narrowest, name_first):
    body = [*listing(), *summary(2.125), *table(name_first=name_first)]
    text = log(FLAGS, body, set_up=[*SET_UP, MEMORY])
    whole = run_of(tmp_path, text)
    for width in range(narrowest, 200):
        assert run_of(tmp_path, wrap(text, width)) == whole, width


@pytest.mark.parametrize("prefix", ["[03/14/2025-09:26:53] [I] ", "[I] ", ""])
@pytest.mark.parametrize("wrap", [folded, trimmed, at_spaces, quoted])
def test_a_pasted_block_reads_the_same_at_any_width(tmp_path, prefix, wrap):
    text = "".join(f"{prefix}{line}\n" for line in [*summary(2.125), *table()])
    whole = replace(run_of(tmp_path, text), warnings=[])
    for width in range(36, 180):
        run = run_of(tmp_path, f"{'Some prose. ' * 30}\n```\n{wrap(text, width)}\n```\n")
        assert replace(run, warnings=[]) == whole, width
        assert [notice.code for notice in run.warnings] == ["log-start-missing"], width


def test_a_log_that_was_wrapped_at_spaces(tmp_path):
    text = log(FLAGS, summary(2.125) + table(), set_up=[*SET_UP, MEMORY])
    whole = run_of(tmp_path, text)
    for width in range(40, 200):
        assert run_of(tmp_path, at_spaces(text, width)) == whole, width


def test_bare_names_that_were_wrapped_are_doubted(tmp_path):
    run = run_of(tmp_path, folded(log(body=listing(detailed=False) + summary()), 40))
    assert [layer.name for layer in run.layers] == [name for name, _ in LAYERS]
    assert "two names may have been read as one" in run.warnings[0].message


def test_one_line_that_was_broken_by_hand(tmp_path):
    text = log(body=summary(2.125))
    broken = text.replace("median = 2.125", "median = 2.1\n25").replace("470.588", "470\n.588")
    broken = broken.replace("End-to-End Host ", "End-to-End Host\n").replace("H2D ", "H2D\n")
    assert run_of(tmp_path, broken) == run_of(tmp_path, text)


def test_only_the_banners_are_wrapped(tmp_path):
    text = log(f"--timingCacheFile={'x' * 150} {FLAGS}")
    whole = run_of(tmp_path, text)
    for width in range(200, 330):
        assert run_of(tmp_path, folded(text, width)) == whole, width


def test_what_follows_a_long_banner_is_not_a_part_of_it(tmp_path):
    text = log(f"--timingCacheFile={'x' * 150} --loadEngine=net.engine")
    noisy = text.replace("\n", "\nCollecting data\n", 1) + "user@host:~$ exit\n"
    assert run_of(tmp_path, noisy) == run_of(tmp_path, text)


def test_runs_of_different_widths(tmp_path):
    texts = [log(FLAGS, summary(1)), log(FLAGS, summary(4))]
    assert runs_of(tmp_path, folded(texts[0], 60) + texts[1]) == runs_of(tmp_path, "".join(texts))


@pytest.mark.parametrize("status, words", [("FAILED", "failed"), (None, "cut off")])
def test_a_wrapped_run_that_did_not_pass_is_an_error(tmp_path, status, words):
    for width in range(16, 100):
        write(tmp_path, {"job.txt": folded(log(body=["[E] No plugin"], status=status), width)})
        with pytest.raises(InputError, match=words):
            load(tmp_path)
