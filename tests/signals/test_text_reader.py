import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfault import InputError
from fedfault.signals.readers import text
from tests.helpers import read_all

VALUES = np.random.default_rng(0).normal(size=(40, 2)).round(4)
BODY = "".join(f"{a},{b}\n" for a, b in VALUES)


def written(tmp_path, content):
    path = tmp_path / "clip.csv"
    path.write_text(content)
    return path


@settings(max_examples=300)
@given(
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    channels=st.integers(1, 4),
    samples=st.integers(20, 90),
    header=st.booleans(),
    timed=st.booleans(),
    preamble=st.sampled_from(["", "Lüfter 3\n\n", "Logger v2.1\nDate: 2024-01-05\nGain 10\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    trailing=st.booleans(),
    blank_rows=st.booleans(),
    style=st.sampled_from(["{:.5f}", "{:.5e}"]),
    seed=st.integers(0, 99),
)
def test_any_dialect_reads_back_equal(
    tmp_path, marks, channels, samples, header, timed, preamble, encoding, newline, trailing,
    blank_rows, style, seed,
):  # fmt: skip
    separator, decimal = marks
    values = np.random.default_rng(seed).normal(size=(samples, channels))
    values[0, 0] = -0.05  # a lone column with decimal commas is then unlike two of integers
    table = np.column_stack([np.arange(samples) / 2000, values]) if timed else values
    names = ["Time"] * timed + [f"acc_{axis}" for axis in "xyzw"[:channels]]
    rows = [[style.format(value).replace(".", decimal) for value in row] for row in table]
    lines = [separator.join(row) + separator * trailing for row in [names] * header + rows]
    if blank_rows:
        lines[10:10] = ["", separator * (len(names) - 1)]
        lines += ["", ""]
    path = tmp_path / "clip.txt"
    path.write_text(preamble + "\n".join(lines), encoding=encoding, newline=newline)

    found, signal = read_all(path)

    np.testing.assert_allclose(signal.T, values, atol=1e-5, rtol=1e-5)
    assert found.sample_rate == (2000 if timed else None)
    if header:
        assert [channel.name for channel in found.channels] == names[timed:]


def test_blocks_join_without_loss_and_errors_keep_their_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    np.testing.assert_array_equal(read_all(written(tmp_path, BODY))[1].T, VALUES)
    with pytest.raises(InputError, match="line 42: 'oops'"):
        read_all(written(tmp_path, "a,b\n" + BODY + "1.5,oops\n" + BODY))


@pytest.mark.parametrize(
    ("head", "channels"),
    [
        ("x [m/s²],y (mA)\n", [("x", "m/s²"), ("y", "mA")]),
        ("x,y\ng,mm/s\n", [("x", "g"), ("y", "mm/s")]),
        ("x,y\n-,-\n", [("x", None), ("y", None)]),
        ("# x,y\n", [("x", None), ("y", None)]),
        ('"x, left","y (drive end)"\n', [("x, left", None), ("y (drive end)", None)]),
        ("x,y\ng,g\nfloat,float\n", [("x", "g"), ("y", "g")]),
        ("Acc[X],Acc[Y]\n", [("Acc[X]", None), ("Acc[Y]", None)]),
        ("I(R),I(S)\n", [("I(R)", None), ("I", "S")]),
        ("Sample rate,25600\nRPM,1797\n", [("ch1", None), ("ch2", None)]),
        ("1.5,2.5\nx,y\n", [("x", None), ("y", None)]),
        ("0,1\n", [("ch1", None), ("ch2", None)]),
        ("Settings,2\nData\n", [("ch1", None), ("ch2", None)]),
    ],
)
def test_headers_give_names_and_units(tmp_path, head, channels):
    found, signal = read_all(written(tmp_path, head + BODY))
    assert [(channel.name, channel.unit) for channel in found.channels] == channels
    np.testing.assert_array_equal(signal.T, VALUES)


@pytest.mark.parametrize(
    ("heading", "cell", "rate"),
    [
        ("Zeit [ms]", lambda n: n * 0.5, 2000),
        ("time_us", lambda n: n * 250, 4000),
        ("t", lambda n: n / 100, 100),
        ("time", lambda n: n, None),  # whole numbers might be seconds, milliseconds or samples
        ("time", lambda n: (n + 50 * (n > 20)) / 100, None),  # a gap
        ("", lambda n: n, None),
        ("Sample", lambda n: n + 1, None),
        ("stamp", lambda n: f"2024-01-05 10:00:{n / 100:06.3f}", 100),
        (
            "When",
            lambda n: f"05.01.2024 12:59:{59.9 + n / 100:06.3f}".replace("12:59:60", "01:00:00"),
            100,
        ),
        ("When", lambda n: f"1/5/2024 9:15:{n // 4:02} PM", 4),
        ("timestamp", lambda n: 1_704_448_800_000 + 2 * n, 500),
        ("time", lambda n: (n + (n > 20)) / 100, None),  # one sample is missing
        ("time", lambda n: round(n * 0.0013, 3), 764.706),  # too few digits, and no gap
        ("load", lambda n: "2hp", None),
        ("when", lambda n: f"0 days 00:00:{n / 100:09.6f}", 100),
        ("time", lambda n: 45_000.5 + n / 8.64e7, None),  # days
        ("state", lambda n: "running", None),
    ],
)
def test_time_index_and_text_columns_are_no_channels(tmp_path, heading, cell, rate):
    body = "".join(f"{cell(n)},{a},{b}\n" for n, (a, b) in enumerate(VALUES))
    found, signal = read_all(written(tmp_path, f"{heading},a,b\n{body}"))
    assert found.sample_rate == rate
    np.testing.assert_array_equal(signal.T, VALUES)


@given(
    marks=st.sampled_from([",.", ";,", "\t.", " ."]),
    channels=st.integers(1, 20),
    samples=st.sampled_from([40, 300, 9000]),
    named=st.booleans(),
    timed=st.booleans(),
    trailing=st.booleans(),
)
def test_channels_in_rows_read_back_equal(
    tmp_path, marks, channels, samples, named, timed, trailing
):
    values = np.random.default_rng(0).normal(size=(channels, samples)).round(5)
    rows = [("time", np.arange(samples) / 500)] * timed + [
        (f"c{n}", v) for n, v in enumerate(values)
    ]
    lines = [[name] * named + [str(v).replace(".", marks[1]) for v in row] for name, row in rows]
    content = "".join(marks[0].join(line) + marks[0] * trailing + "\n" for line in lines)
    found, signal = read_all(written(tmp_path, "A title\n" + content))
    np.testing.assert_array_equal(signal, values)
    assert (found.sample_rate, found.channels[0].name) == (
        500 if timed else None,
        "c0" if named else "ch1",
    )


def test_a_footer_a_trailing_time_column_and_a_stated_rate(tmp_path):
    body = "".join(f"{a},{b},{n / 50},{n}\n" for n, (a, b) in enumerate(VALUES))
    footer = "\nMean,0.1,0.2,0.3\n*** End of data\n"
    found, signal = read_all(written(tmp_path, f"Sample rate: 50 Hz\na,b,c,d\n{body}{footer}"))
    np.testing.assert_array_equal(signal.T, VALUES)
    assert found.sample_rate == 50
    thinned = read_all(written(tmp_path, f"Fs=500\na,b,time,n\n{body}"))[0]
    assert (thinned.sample_rate, thinned.rate_doubt) == (
        None,
        "it states 500 Hz, and its time column gives 50 Hz",
    )


def test_uneven_steps_are_reported_and_jitter_is_not(tmp_path):
    random = np.random.default_rng(0)
    for times, fault in [
        (np.arange(2000) + random.uniform(-0.4, 0.4, 2000), None),
        (np.cumsum(np.linspace(1, 1.6, 2000)), "its time column has uneven steps"),
    ]:
        table = np.column_stack([times / 1000, random.normal(size=2000)])
        np.savetxt(tmp_path / "a.csv", table, delimiter=",", header="time,a")
        assert read_all(tmp_path / "a.csv")[0].time_fault == fault


def test_a_signal_that_starts_by_rising_is_a_channel(tmp_path):
    slow = np.sin(np.arange(30_000) / 4000)
    path = tmp_path / "slow.csv"
    np.savetxt(path, np.column_stack([slow, -slow]), delimiter=",")
    assert read_all(path)[1].shape == (2, 30_000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BODY + "0.5", "line 41: has 1 value"),
        (BODY + "0.5,1.5,2.5\n" + BODY, "line 41: has 3 value"),
        ("a,b\n0.5,oops\n" + BODY, "line 2: 'oops'"),
        ("a,b\n#DIV/0!,0.5\n" + BODY, "line 2: '#DIV/0!'"),
        (BODY + ",1.5\n" + BODY, "ch1 is NaN or empty at sample 41"),
        (BODY + "1.5,nan\n" + BODY, "ch2 is NaN or empty at sample 41"),
        (BODY + "1.5,inf\n" + BODY, "ch2 is infinite at sample 41"),
        (
            "t,channel,x\n" + "".join(f"{n // 2},{'ab'[n % 2]},0.5\n" for n in range(60)),
            "take turns",
        ),
        ("a,b\n0.5,\n" + BODY, "line 2: has 1 value"),
        ("a,b\n" + "-0,15,1,25\n" * 9, "decimal comma or two whole numbers"),
        ("Hz,a\n" + "".join(f"{n / 2},1.5\n" for n in range(30)), "a spectrum"),
        ("only,a,header\n", "no columns of numbers"),
        ("\n\n", "no columns of numbers"),
        ("12,345\n13,412\n11,987\n" * 9, "decimal comma or two whole numbers"),
        ("a\tb\n" + "1,234\t987\n2,100\t1,005\n" * 9, "decimals or thousands"),
        ("a;b\n" + "1.234,5;2.100,25\n" * 9, "no columns of numbers|is not a number"),
        ("f [Hz],a\n" + "".join(f"{n / 2},1.5\n" for n in range(30)), "a spectrum"),
        ((",".join(["0.5"] * 300) + "\n") * 400, "at most 256 channels"),
        (("10:00:00," + ",".join(["0.5"] * 300) + "\n") * 4, "too many or timed"),
        ("0.5," * 40 + ",1.5\n", "NaN or empty at sample 41"),
        ("0.5," * 40 + "oops,1.5\n", "line 1, sample 41: 'oops'"),
        (BODY + "End\n" + BODY, "line 41: has 1 value"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_all(written(tmp_path, content))
    assert "clip.csv" in str(error.value)


@settings(max_examples=300)
@given(
    st.one_of(
        st.binary(max_size=200), st.text('0123456789.,;\t \n"-ea', max_size=80).map(str.encode)
    )
)
def test_any_bytes_are_read_or_cleanly_refused(tmp_path, content):
    path = tmp_path / "noise.csv"
    path.write_bytes(content)
    try:
        assert np.isfinite(read_all(path)[1]).all()
    except InputError as error:
        assert "noise.csv" in str(error)
