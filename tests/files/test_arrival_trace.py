import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trtbench.errors import InputError
from trtbench.files.traces import table
from trtbench.files.traces.trace import read_trace
from trtbench.spec.traffic_settings import TraceForm

CLEAN = "0\n0.25\n0.25\n1.5\n"
UNIX = "1767225600.000\n1767225600.250\n1767225600.250\n1767225601.500\n"


def read(tmp_path, data, seed=0, **form):
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_trace(str(path), TraceForm(**form), seed)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode("utf-8-sig"),
        "Requests, Monday; the east wing\n\n# a note\nTime\n 10 \n\n10.25\n10.25,\n11.5",
        "0s\n250ms\n250 ms\n1.5S\n",
        "time_ms\n0\n250\n250\n1500\n",
        "Arrival (microseconds)\n0\n2.5e5\n250000\n1500000\n",
        "time (msec)\n0\n250\n250\n1500\n",
        *(f"{title}\n0\n250\n250\n1500\n" for title in ("timeMs", "TIMEMS", "timestampmillis")),
        "time_ms_since_start\n0\n250\n250\n1500\n",
        "time_min\n0\n0.004166667\n0.004166667\n0.025\n",
        "1.7672256E+12\n1.76722560025E+12\n1.76722560025E+12\n1.7672256015E+12\n",
        "time_taken_ms,time\n1,0\n2,0.25\n3,0.25\n4,1.5\n",
        "date,time,count\n" + "".join(f"2026-01-31,12:00:0{stamp},1\n" for stamp in CLEAN.split()),
        "".join(f"2026-01-31 12:00:0{stamp}\n" for stamp in ("0,000", "0,250", "0,250", "1,500")),
        "".join(f"2026-01-31 12:00:0{stamp} UTC\n" for stamp in CLEAN.split()),
        "1767225600\n1767225600.25\n1767225600.25\n1767225601.5\n",
        "1767225600000\n1767225600250\n1767225600250\n1767225601500\n",
        "2026-01-31T23:59:59Z\n2026-01-31 23:59:59.25\n2026-02-01T00:59:59.25+01:00\n2026-02-01T00:00:00.5\n",
        'id,"TIMESTAMP",latency_ms\n7,0,9\n3,"0.25",9\n5,0.25,9\n1,1.5,9\n,,\n',
        "sep=;\ntimestamp;path\n0;/a\n0,25;/b\n0,25;/c\n1,5;/d\n",
        "path\tts\n/a\t0\n/b\t.25\n/c\t0.25\n/d\t1.5\n",
        "# time_ms\n0\n250\n250\n1500\n",
        "# arrival times in milliseconds\ntimestamp\n0\n250\n250\n1500\n",
        "# id,time_ms\n1,0\n2,250\n3,250\n4,1500\n",
        "# times from 5 minutes of traffic\n" + CLEAN,
        "time (μs)\n0\n250000\n250000\n1500000\n",
        "time (µs)\n0\n250000\n250000\n1500000\n".encode("cp1252"),
        "time of day\n" + CLEAN,
        "timestamp (US/Eastern)\n" + CLEAN,
        "timestamp US East\n" + UNIX,
        "msec\n" + UNIX,
        "status,request_time,$msec\n" + "".join(f"200,0.1,{stamp}\n" for stamp in UNIX.split()),
        "0\n" + UNIX,
        "0\n0.0\n0.25\n0.25\n1.5\n",
        ",0\n0,0.0\n1,0.25\n2,0.25\n3,1.5\n",
        "0\n" + "".join(f"2026-01-31 12:00:0{stamp}\n" for stamp in CLEAN.split()),
        "timestamp,token_count\n0,7\n0.25,9\n0.25,3\n1.5,4\n",
        "".join(f'{{"timestamp": {ms}, "input_length": 9}}\n' for ms in (0, 250, 250, 1500)),
        "".join(f'{{"path": "/a", "ts": {stamp}}}\n\n' for stamp in UNIX.split()),
        "".join(f'{{"time": "2026-01-31T12:00:0{stamp}Z"}}\n' for stamp in CLEAN.split()),
        "".join(f'{{"arrival_s": {stamp}}}\n' for stamp in CLEAN.split()),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, data):
    trace = read(tmp_path, data)
    assert list(trace.seconds) == pytest.approx([0, 0.25, 0.25, 1.5], abs=1e-6)
    assert trace.label == read(tmp_path, CLEAN).label
    assert trace.rate_per_s == pytest.approx(2)


@pytest.mark.parametrize(
    "data, words",
    [
        ("", "it is empty"),
        ("time\n", "does not start with time stamps"),
        (b"\x93NUMPY\x01\0\0\xff", "time stamps"),
        ("5\n", "two different time stamps"),
        ("5\n5\n5\n", "two different time stamps"),
        ("0\n1\n\nsoon\n", "line 4 has no time stamp"),
        ("0\nnan\n2\n", "line 2 has no time stamp"),
        ("0\ninf\n", "line 2 has no time stamp"),
        ("nan\n0\n1\n", "line 1 has no time stamp"),
        ("0\n#DIV/0!\n2\n", "no time stamp like the first, but '#DIV/0!'"),
        ("timestamp,model\nn/a,m\n1,m\n2,m\n", "line 2 has no time stamp, but 'n/a'"),
        ('time_ms\n"1,001"\n"1,010"\n', "a decimal or a thousands comma"),
        ('[{"timestamp": 0}]\n', "it is a JSON array"),
        ('{"t_s": 0}\n{"t_s": 1\n', "line 2 is no whole JSON object"),
        ('{"t_s": 0}\n{"other": 1}\n', "line 2 has no time stamp"),
        ("timestamp\nn/a\n1\n2\n", "line 2 has no time stamp, but 'n/a'"),
        ("id,time\na,1\nb,2.5\nTotal,3.5\n", "its last row is a total"),
        ("id;time_ms\na;900\nb;1.035\n", "a decimal or a thousands point"),
        ("{}\n{}\n", "its first record is empty"),
        ("0\n2\n1\n", "goes backwards at line 3"),
        ("0\n0,5\n1,25\n", "write 0.5 and not 0,5"),
        ("a,b\n1,2\n3,4\n", "no column is headed as the time"),
        ("0\n5000000\n", "head the column time_ms"),
    ],
)
def test_a_bad_trace_names_its_fault(tmp_path, data, words):
    with pytest.raises(InputError) as caught:
        read(tmp_path, data)
    assert words in str(caught.value)


def lines(header, rows):
    return "".join(f"{row}\n" for row in [header, *rows])


def in_each_second(trace):
    """How many requests each second has. It is rough: the first came a moment into its second."""
    return np.bincount(trace.seconds.astype(int)).tolist()


def test_a_label_is_the_one_that_stored_results_have(tmp_path):
    assert read(tmp_path, "timestamp\n0\n0.01\n0.03\n0.04\n").label == "trace 6b28d1b4"


LOCUST = lines(
    "Timestamp,User Count,Type,Name,Requests/s,Failures/s,50%,Total Request Count",
    (f"{1767225600 + i},10,,Aggregated,50.000000,0.000000,N/A,{50 * i}" for i in range(6)),
)
UNCLEAR_UNITS = dict.fromkeys(("TMS", "ts_milli", "time (1e-3 s)", "# all in ms\ntime"), "")
UNCLEAR_UNITS |= {"# unit: ms\ntime,model": ",a", "TIMESTAMP,Input_Length": ",9"}
UNCLEAR_UNITS["time,unit"] = ",ms"


def polled(header, row):
    return lines(header, (row.format(i, i % 2) for i in range(30)))


LATE = lines(0, (100 + i / 10 for i in range(11)))


@pytest.mark.parametrize(
    "data, flag, form, rate",
    [
        ("start,end\n0,9\n0.01,9\n0.1,9\n", "--arrivals-column", {"column": "Start"}, 20),
        ("7,0\n5,0.01\n3,0.1\n", "--arrivals-column", {"column": "2"}, 20),
        ("a_stamp,b_stamp\n0,1\n0.01,2\n0.1,3\n", "--arrivals-column", {"column": "a_stamp"}, 20),
        ("metric_name,time\na,0\nb,1\n", "http_reqs", {"count": "none"}, 1),
        (LATE, "--arrivals-column 0", {"column": "0"}, 10),
        (LATE, "--arrivals-column 1", {"column": "1"}, 11 / 101),
        ('{"timestamp": 0}\n{"timestamp": 250}\n', "--arrivals-unit", {"unit": "ms"}, 4),
        (
            '{"timestamp": 0.0, "input_length": 4}\n{"timestamp": 0.25, "input_length": 4}\n',
            "--arrivals-unit",
            {"unit": "s"},
            4,
        ),
        ("msec\n0.000\n0.250\n", "--arrivals-unit", {"unit": "s"}, 4),
        ("time\n46024.5\n46024.5000125\n", "--arrivals-unit", {"unit": "d"}, 1 / 1.08),
        ("time us east\n0\n0.25\n", "--arrivals-unit", {"unit": "s"}, 4),
        *(
            (f"{head}\n0{rest}\n250{rest}\n", "--arrivals-unit", {"unit": "ms"}, 4)
            for head, rest in UNCLEAR_UNITS.items()
        ),
        ("time\n20251229092059\n20251229092100\n", "--arrivals-unit", {"unit": "s"}, 1 / 41),
        ("time\n095859\n095900\n", "--arrivals-unit s", {"unit": "s"}, 1 / 41),
        ("qps\n10\n20\n", "--arrivals-count none", {"count": "none"}, 0.1),
        (polled("time_ms,n", "{0}0,9"), "--arrivals-count n", {"count": "n"}, 900),
        (polled("time,pod,n", "{0},a,9\n{0},b,3"), "--arrivals-count n", {"count": "n"}, 12),
        (polled("time,n", "{0}.{1},9"), "--arrivals-count n", {"count": "n"}, 9),
        (polled("time,count(id)", "{0},9"), "count(id)", {"count": "2"}, 9),
        (polled("time,status_200", "{0},9"), "status_200", {"count": "2"}, 9),
        (polled("", '{{"t_s": {0}, "a": {{"n": 9}}}}'), "a.n", {"count": "a.n"}, 9),
        (polled("time,count", "{0},{0}0"), "--arrivals-count-kind", {"count_kind": "total"}, 10),
        ("time_ms\n" + UNIX, "--arrivals-unit", {"unit": "s"}, 2),
        ("time,n\n0,30\n1,50\n2,40\n", "--arrivals-count n", {"count": "n"}, 40),
        ("time,n\n0,30\n1,50\n2,40\n", "--arrivals-count none", {"count": "none"}, 1),
        ("time,count\n0,3\n1,5\n5,4\n9.5,9\n", "--arrivals-count count", {"count": "count"}, 2),
        (LOCUST, "--arrivals-count Requests/s", {"count": "Requests/s"}, 50),
        (
            LOCUST,
            "--arrivals-count 'Total Request Count' --arrivals-count-kind total",
            {"count": "Total Request Count", "count_kind": "total"},
            50,
        ),
        ("time,total_requests\n0,10\n1,30\n", "--arrivals-count-kind", {"count_kind": "row"}, 20),
        ("time,requests\n0,1.5\n60,2.5\n", "--arrivals-count-kind", {"count_kind": "rate"}, 2),
    ],
)
def test_what_is_unclear_is_asked_for_and_its_flag_settles_it(tmp_path, data, flag, form, rate):
    with pytest.raises(InputError) as caught:
        read(tmp_path, data)
    assert flag in caught.value.remedy
    assert read(tmp_path, data, **form).rate_per_s == pytest.approx(rate)


@pytest.mark.parametrize(
    "data, rate, requests",
    [
        ("timestamp,requests\n0,420\n1,420\n2,420\n", 420, 1260),
        ("timestamp,requests\n0,120.0\n1,120.0\n", 120, 240),
        ("timestamp,requests\n0,1.2E+02\n1,1.2E+02\n", 120, 240),
        ("timestamp;hits\n0;0\n1;30\n2;30\n3;30\n5;30\n6;0\n", 24, 120),
        ("time_min,count\n0,60\n1,180\n", 2, 240),
        ("time,REQUESTSPERMINUTE\n0,600\n10,600\n", 10, 200),
        ("time,qps\n0,1.5\n60,2.5\n", 2, 240),
        ("time,requests/min\n0,600\n10,600\n", 10, 200),
        ('{"time_s": 0, "count": 5}\n{"time_s": 1, "count": 15}\n', 10, 20),
    ],
)
def test_counts_give_the_true_rate(tmp_path, data, rate, requests):
    trace = read(tmp_path, data)
    assert (trace.rate_per_s, len(trace.seconds)) == (pytest.approx(rate), requests)


def test_counts_are_spread_within_their_rows_by_the_seed(tmp_path):
    data = "timestamp,requests\n0,4000\n1,1000\n2,2000\n"
    trace, again, other = (read(tmp_path, data, seed) for seed in (0, 0, 1))
    assert in_each_second(trace) == pytest.approx([4000, 1000, 2000], abs=5)
    gaps = np.diff(trace.seconds[:4000])
    assert gaps.std() / gaps.mean() == pytest.approx(1, abs=0.1)  # as in Poisson traffic
    assert list(trace.seconds) == list(again.seconds) != list(other.seconds)
    assert trace.label == other.label


@pytest.mark.parametrize(
    "data, form, words",
    [
        ("time,requests\n0,5\n1,-5\n", {}, "line 3 has no count"),
        ("time,requests\n0,5\n1,\n", {}, "line 3 has no count"),
        ("time;requests\n0;1.000\n1;2.000\n", {}, "'1.000' in line 2 is no plain count"),
        ("time,requests\n0,0\n1,0\n", {}, "fewer than two requests"),
        ("time,requests\n0,1e300\n1,5\n", {}, "over 10,000,000 requests"),
        ("time,n\n0,5\n1,9\n2,3\n", {"count": "n", "count_kind": "total"}, "falls at line 4"),
        ("time,rps\n0,5\n0,5\n1,5\n", {"count": "rps"}, "line 3 has the same time"),
        ("time,n\n0,5\n1,9\n", {"count": "time"}, "both the time and the count"),
        ("time,n\n0,5\n1,9\n", {"column": "tim"}, "Did you mean 'time'?"),
        (CLEAN, {"count_kind": "rate"}, "needs --arrivals-count"),
    ],
)
def test_bad_counts_and_names_are_refused(tmp_path, data, form, words):
    with pytest.raises(InputError) as caught:
        read(tmp_path, data, **form)
    assert words in str(caught.value)


@pytest.mark.parametrize("tick, rate", [(1, 200), (1, 0.5), (60, 2), (3, 4), (0.1, 300)])
def test_coarse_stamps_are_spread_over_their_tick(tmp_path, tick, rate):
    exact_seconds = np.random.default_rng(0).exponential(1 / rate, 3000).cumsum()
    data = lines("time", (f"{stamp:.1f}" for stamp in exact_seconds // tick * tick))
    trace = read(tmp_path, data)
    gaps = np.diff(trace.seconds[:2500])  # the last tick is not full
    assert trace.rate_per_s == pytest.approx(3000 / exact_seconds[-1], rel=0.07)
    assert gaps.std() / gaps.mean() == pytest.approx(1, abs=0.1)
    assert trace.warning.code == "trace-spread"
    bursts = read(tmp_path, data, spread_s=0)
    assert (bursts.warning, np.diff(bursts.seconds).min()) == (None, 0)
    assert bursts.label != trace.label


def test_bursts_on_a_timer_stay_bursts_unless_a_spread_is_given(tmp_path):
    data = lines("time", (i // 4 / 25 for i in range(400)))
    trace = read(tmp_path, data)
    assert (len(set(trace.seconds)), trace.warning.code) == (100, "trace-bursts")
    spread = read(tmp_path, data, spread_s=0.04)
    assert (len(set(spread.seconds)), spread.rate_per_s) == (400, pytest.approx(100))


@pytest.mark.parametrize("header", ["", "time\n", "Monday\n\n# a note\ntime\n"])
def test_too_many_rows_are_refused_before_a_cell_is_read(tmp_path, monkeypatch, header):
    monkeypatch.setattr(table, "MOST_REQUESTS", 4)
    assert len(read(tmp_path, header + "1\n\n2\n# a note\n3\n,\n4\n\n").seconds) == 4
    with pytest.raises(InputError, match="over 4 requests"):
        read(tmp_path, header + "1\n2\nbad\n4\n5")


HEADERS = ["", "0", ",0", "time", "# time_ms,qps", "time,requests", "date,time", '{"ts": 1}', "a;t"]
CELLS = ["0", "1", "2", "2.5", "60", "-1e308", "1e308", "1e-320", "", '"', "#", "5ms", "2026-01-31"]
ROWS = st.lists(st.sampled_from(CELLS), min_size=1, max_size=2).map(",".join)
FORMS = [{}, {"column": "2"}, {"count": "2"}, {"count": "2", "count_kind": "total"}, {"spread_s": 1}]


@settings(max_examples=500)
@given(st.sampled_from(HEADERS), st.lists(ROWS, max_size=4), st.sampled_from(FORMS))
def test_any_file_gives_an_ordered_trace_or_an_input_error(tmp_path_factory, header, rows, form):
    try:
        trace = read(tmp_path_factory.mktemp("any"), lines(header, rows), **form)
    except InputError:
        return
    assert trace.seconds[0] == 0
    assert (np.diff(trace.seconds) >= 0).all()
    assert 0 < trace.rate_per_s < np.inf
