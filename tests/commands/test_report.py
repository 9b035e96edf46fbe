import re
import shutil

import pytest

import fedfault
from fedfault.strategies.assessment import outcome
from tests.helpers import WiretappedGrid, rows_of, run_config, simulated_nodes, write_manifest


@pytest.mark.parametrize("name", ["exact_run", "fedavg_run"])
def test_the_report_is_one_offline_file_drawn_from_the_folder(request, tmp_path, name):
    run = request.getfixturevalue(name)
    page = (run.path / "report.html").read_text()
    assert re.search("<h1>Federating helps", page)
    assert re.findall("<h2>(.*?)</h2>", page)[:5] == [
        "Classes by site", "How the sites differ", "Curves", "Confusion matrix", "Bytes sent",
    ]  # fmt: skip
    assert ("Training loss" in page) == (name == "fedavg_run")
    assert not re.search(r'<script|<link|src=|href="[^#]|url\([^#]', page)

    copy = shutil.copytree(run.path, tmp_path / run.path.name)
    (copy / "report.html").unlink()
    assert fedfault.report(copy).read_text() == page


def test_the_report_says_where_a_recording_was_split_in_time(plants, tmp_path):
    manifest = write_manifest(tmp_path / "m.csv", rows_of(plants.history)[:24:4])
    run = fedfault.train(manifest, tmp_path / "run")
    assert "Split in time with a gap" in (run.path / "report.html").read_text()


def test_a_run_without_validation_says_so(plants, tmp_path):
    manifest = write_manifest(tmp_path / "m.csv", rows_of(plants.history)[:12])
    run = fedfault.train(manifest, tmp_path / "run", settings={"holdout": 0})
    assert "nothing here is validated" in (run.path / "report.html").read_text()


def test_bytes_sent_are_those_of_the_messages(plants, tmp_path):
    grid = WiretappedGrid(simulated_nodes(plants.history)).federate(run_config(tmp_path))
    records = [record for reply in grid.replies for record in reply.content.values()]
    on_the_wire = sum(len(record.deflate()) for record in records)
    counted = sum(site.traffic.sent for site in fedfault.load(tmp_path).metrics.sites)
    assert counted == pytest.approx(on_the_wire, rel=0.01)
    assert counted > 5 * 192 * 192 * 8


@pytest.mark.parametrize(
    ("elsewhere", "at_home", "own_recordings", "gained", "expected"),
    [
        (0.4, -0.05, 0.9, [], "helps"),
        (0.0, 0.0, 0.9, [0.8], "helps"),
        (None, None, 0.9, [0.8], "helps"),
        (0.4, 0.0, 0.3, [0.8], "doubtful"),
        (0.01, 0.0, 0.9, [0.2, None], "no clear change"),
        (0.4, -0.3, 0.9, [], "mixed"),
        (-0.2, 0.0, 0.9, [], "mixed"),
        (None, -0.05, 0.9, [0.8], "mixed"),
        (None, -0.05, 0.9, [0.2], "hurts"),
        (None, None, 0.9, [None], "not validated"),
    ],
)
def test_the_verdict(elsewhere, at_home, own_recordings, gained, expected):
    assert outcome(elsewhere, at_home, own_recordings, gained) == expected


def test_a_site_that_the_others_model_fails_is_not_told_that_it_helps(plants, tmp_path):
    rows = rows_of(plants.history)
    swapped = {"normal": "outer_race", "outer_race": "inner_race", "inner_race": "normal"}
    for row in rows[:12]:  # plant-1 means other things by the same words
        row["label"] = swapped[row["label"]]
    run = fedfault.train(write_manifest(tmp_path / "m.csv", rows), tmp_path / "run")
    odd = run.metrics.sites[0]
    assert odd.federated > odd.alone
    assert odd.outcome in ("mixed", "doubtful")
