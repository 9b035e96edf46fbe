import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedfault
from fedfault import InputError
from fedfault.signals.manifest import by_site, is_manifest, read_manifest


@given(
    separator=st.sampled_from(",;\t"),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from(["", "Path list of Lüfter 3\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    slash=st.sampled_from("/\\"),
    pad=st.sampled_from(["", " "]),
)
def test_a_manifest_reads_the_same_however_it_was_saved(
    tmp_path, separator, case, title, encoding, slash, pad
):
    start = "0.5" if separator == "," else "0,5"
    table = [
        [case(name) for name in ("path", "label", "site", "sample rate", "start", "notes")],
        [f"werk{slash}a.csv", "Außenring", "Köln", "12000", start, "x"],
        [""] * 6,
        ["b.csv", "NA", "007", "", "", ""],
    ]
    path = tmp_path / "manifest.csv"
    lines = [separator.join(pad + cell + pad for cell in row) for row in table]
    path.write_text(title + "\r\n".join(lines), encoding=encoding, newline="")

    assert is_manifest(path)
    assert [(r.file, r.label, r.site, r.sample_rate, r.start) for r in read_manifest(path)] == [
        (tmp_path / "werk" / "a.csv", "Außenring", "Köln", 12000, 0.5),
        (tmp_path / "b.csv", "NA", "007", None, None),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\na.csv,x", "no 'path' column"),
        ("path,site\na.csv,x", "no 'label' column"),
        ("path,label\n", "lists no recordings"),
        ("path,label\na.csv,x\nb.csv,", "line 3: the label is empty"),
        ("path,label\na.csv,x,y", "line 2: has more cells"),
        ("path,label,Label\na.csv,x,y", "two 'label' columns"),
        ("path,label,rpm\na.csv,x,fast", "line 2: 'fast' is no valid rpm"),
        ("path,label,sample_rate\na.csv,x,0", "no valid sample_rate"),
        ('path,label,sample_rate\na.csv,x,"12,000"', "decimals or thousands"),
        ("path;label;rpm\na.csv;x;1.797", "decimals or thousands"),
        ("path,label,start [ms]\na.csv,x,5", "must be in s"),
        ("path,label,start,stop\na.csv,x,2,1", "stop is not after start"),
        ("path,label,split\na.csv,x,tets", "Did you mean 'test'"),
    ],
)
def test_a_bad_manifest_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "m.csv").write_text(content)
    with pytest.raises(InputError, match=rf"m\.csv.*{message}"):
        read_manifest(tmp_path / "m.csv", required=["label"])


def test_sites_that_differ_by_case_or_spaces_are_one(tmp_path):
    (tmp_path / "m.csv").write_text("path,site\na,North  Mill\nb,east\nc,north mill")
    sites = by_site(read_manifest(tmp_path / "m.csv"))
    assert {name: len(rows) for name, rows in sites.items()} == {"east": 1, "North Mill": 2}


def test_a_recording_whose_preamble_has_a_path_is_no_manifest(tmp_path):
    (tmp_path / "a.csv").write_text("Path,C:\\data\\a.csv\nx,y\n" + "0.5,1.5\n" * 20)
    assert not is_manifest(tmp_path / "a.csv")


def test_a_manifest_is_written_from_file_names(tmp_path, caplog):
    names = ["north/outer_race_1797rpm_2.csv", "=south/normal_600rpm.CSV", "north/stray.csv"]
    for name in [*names, "north/notes.docx", "north/.normal_1rpm.csv"]:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).touch()
    pattern, out = "{site}/{label}_{rpm}rpm*.csv", tmp_path / "lists" / "m.csv"

    rows = read_manifest(fedfault.manifest(tmp_path / "data", pattern, out=out, sample_rate=25600))

    assert [(row.site, row.label, row.rpm, row.sample_rate) for row in rows] == [
        ("=south", "normal", 600, 25600),
        ("north", "outer_race", 1797, 25600),
    ]
    assert all(row.file.is_file() for row in rows)
    assert "1 file(s)" in caplog.text and "stray.csv" in caplog.text
    with pytest.raises(InputError, match="already exists"):
        fedfault.manifest(tmp_path / "data", pattern, out=out)
    with pytest.raises(InputError, match="Did you mean 'label'"):
        fedfault.manifest(tmp_path / "data", "{lable}.csv")
    with pytest.raises(InputError, match="no recording fits"):
        fedfault.manifest(tmp_path / "data", "{label}.wav")


def test_a_stray_quote_swallows_no_rows(tmp_path):
    (tmp_path / "m.csv").write_text('path,label,note\na.wav,x,"6 inch pipe\nb.wav,y,\nc.wav,y,\n')
    with pytest.raises(InputError, match="swallowed rows"):
        read_manifest(tmp_path / "m.csv")
