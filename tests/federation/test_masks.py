"""The cloud learns totals, and no site's own sums: not from a reply, nor by subtracting."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from flwr.app import Error, Message
from hypothesis import given
from hypothesis import strategies as st

import fedfault
from fedfault import InputError, RunError
from fedfault.models.discriminant import ClassSums
from fedfault.signals.sketch import Sketch
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.moving import write_move
from fedfault.strategies.masks import masked, total_of
from fedfault.strategies.payloads import Briefing, Census, RoundCheck, adding, carries, unpacked
from fedfault.strategies.sealing import Keys
from fedfault.strategies.summands import summands_of
from fedfault.strategies.terms import Cohort, Masked, Terms
from tests.helpers import (
    WiretappedGrid,
    deployed_nodes,
    is_round,
    open_nodes,
    rows_of,
    run_config,
    weights_of,
    write_manifest,
)

pytestmark = pytest.mark.privacy

KEYS = {name: Keys.new() for name in "abcdefghi"}
QUICK = ("model=mlp", "rounds=2")


def parts_of(values, words):
    cohort = {name: KEYS[name].public() for name in list(KEYS)[: len(values)]}
    pairs = zip(cohort, values, strict=True)
    return [masked(np.array(own), words, KEYS[name], name, cohort, "test") for name, own in pairs]


@given(st.lists(st.lists(st.floats(-1e30, 1e30), min_size=3, max_size=3), min_size=2, max_size=5))
def test_the_total_is_the_exact_sum(values):
    expected = [float(sum(map(Fraction, column))) for column in zip(*values, strict=True)]
    np.testing.assert_allclose(total_of(parts_of(values, 8)), expected, rtol=1e-15, atol=1e-37)


def test_any_fewer_parts_are_uniform_noise():
    parts = parts_of(np.zeros((4, 5000)), 4)
    for size in (1, 2, 3):
        for some in combinations(parts, size):
            bits = np.unpackbits(np.sum(some, axis=0, dtype=np.uint32).view(np.uint8))
            assert abs(bits.mean() - 0.5) < 0.005


@given(size=st.integers(2, 9), least=st.integers(2, 4), data=st.data())
def test_no_combination_of_totals_is_one_sites(size, least, data):
    names = list(KEYS)[:size]
    terms = Terms(mask="sums", min_group=least, circle=dict.fromkeys(names, KEYS["a"].public()))
    present = data.draw(st.lists(st.sets(st.sampled_from([*names, "newcomer"])), max_size=12))
    assert not isolated([terms.cohort_among(each) for each in present])


def isolated(cohorts):
    """The sites whose own value is some linear combination of these cohorts' totals."""
    names = sorted({name for cohort in cohorts for name in cohort})
    totals = np.array([[name in cohort for name in names] for cohort in cohorts], float)
    if not names:
        return []
    rank = np.linalg.matrix_rank(totals)
    alone = zip(names, np.eye(len(names)), strict=True)
    return [name for name, own in alone if np.linalg.matrix_rank([*totals, own]) == rank]


def assert_nothing_leaks(*grids):
    """Every reply counts, also one that the cloud was made to miss."""
    cohorts = []
    for message, reply in (p for grid in grids for p in zip(grid.messages, grid.sent, strict=True)):
        if reply.has_content():
            assert not summands_of(reply.content)[0].any()
            names = set(reply.content.config_records["config"])
            assert not names & {Sketch.__name__, "OwnValidation", "OwnJudgement"}
            if carries(reply.content, Masked):
                cohorts.append(unpacked(message.content, Cohort).sites)
    assert cohorts and not isolated(cohorts)
    return {tuple(cohort) for cohort in cohorts}


class Tap(WiretappedGrid):
    """Keeps each reply as it was sent; the cloud puts totals into those that it gets."""

    def __init__(self, nodes, drops=lambda message: False):
        super().__init__(nodes, self.keep)
        self.sent, self.drops = [], drops

    def keep(self, message, reply):
        self.sent.append(
            Message(reply.content if reply.has_content() else reply.error, reply_to=message)
        )
        return Message(Error(5), reply_to=message) if self.drops(message) else reply


def to(message, node, kind):
    return (message.metadata.dst_node_id, message.metadata.message_type) == (node, kind)


@pytest.mark.parametrize(
    "recipe",
    [
        ("exact",),
        ("blend",),
        ("exact", "stacker=logistic", "keep_stack=always"),
        ("fedavg", *QUICK, "refit=true"),
        *((name, *QUICK, "mask=all") for name in ("fedadam", "scaffold")),
        ("fednova", *QUICK, "mask=all", "min_local_epochs=1", "local_epochs=3"),
    ],
    ids=" ".join,
)
def test_masks_change_no_model_and_cost_no_exchange(plants, tmp_path, recipe):
    grid = Tap(deployed_nodes(plants.history)).federate(run_config(tmp_path / "masked", *recipe))
    plain = run_config(tmp_path / "plain", *(each for each in recipe if each != "mask=all"))
    WiretappedGrid(open_nodes(plants.history, tmp_path)).federate(plain)
    ours, theirs = fedfault.load(tmp_path / "masked"), fedfault.load(tmp_path / "plain")
    np.testing.assert_allclose(weights_of(ours), weights_of(theirs), atol=1e-4)
    assert ours.metrics.exchanges == theirs.metrics.exchanges
    assert abs(ours.metrics.validation.macro_f1 - theirs.metrics.validation.macro_f1) < 0.05
    assert_nothing_leaks(grid)
    if "mask=all" in recipe:
        sent = [reply.content["arrays"] for reply in grid.sent if "arrays" in reply.content]
        assert sent and not any(each["parameters"].numpy().any() for each in sent)


def test_the_cloud_has_totals_only_and_each_site_its_own_verdict(plants, tmp_path):
    nodes = [n | {"state": str(tmp_path / n["site"])} for n in deployed_nodes(plants.history)]
    (tmp_path / "named.toml").write_text("by_name = true")
    nodes[1]["policy"] = str(tmp_path / "named.toml")
    WiretappedGrid(nodes).federate(run_config(tmp_path / "run"))
    WiretappedGrid(open_nodes(plants.history, tmp_path)).federate(run_config(tmp_path / "plain"))
    cloud, plain = (fedfault.load(tmp_path / name).metrics for name in ("run", "plain"))
    assert cloud.validation == plain.validation
    assert [bool(site.windows) or site.federated is not None for site in cloud.sites] == [
        site.name == "plant-2" for site in cloud.sites
    ]
    assert fedfault.report(tmp_path / "run").read_text().count('<th scope="row">plant-1<') == 1
    for site in plain.sites:
        [own] = fedfault.load(tmp_path / site.name / "models/latest").metrics.sites
        assert own.model_dump(exclude={"traffic"}) == site.model_dump(exclude={"traffic"})


def test_a_dropout_whose_reply_comes_late_gives_nothing_away(plants, tmp_path):
    def drops(message):
        return to(message, 100, "evaluate") or (to(message, 103, "train") and is_round(message, 2))

    grid = Tap(deployed_nodes(plants.history), drops)
    grid.federate(run_config(tmp_path, "fedavg", *QUICK))
    assert ("plant-3", "plant-4", "plant-5") in assert_nothing_leaks(grid)
    metrics = fedfault.load(tmp_path).metrics
    assert [each.site for each in metrics.left_out] == ["plant-4", "plant-1", "plant-2"]
    assert metrics.validation.accuracy > 0.3


def test_masked_weights_go_on_without_the_block_of_a_dropout(plants, tmp_path):
    grid = Tap(deployed_nodes(plants.history), lambda m: to(m, 100, "train") and is_round(m, 2))
    grid.federate(run_config(tmp_path, "scaffold", *QUICK, "mask=all"))
    assert_nothing_leaks(grid)
    assert [(e.site, e.round) for e in fedfault.load(tmp_path).metrics.left_out] == [
        ("plant-1", 2),
        ("plant-2", 2),
    ]


def test_exact_resumes_only_with_the_same_sites(plants, tmp_path):
    nodes = deployed_nodes(plants.history)
    first = Tap(nodes, lambda message: to(message, 104, "train"))
    with pytest.raises(RunError, match="plant-5: it went offline"):
        first.federate(run_config(tmp_path))
    second = Tap(nodes[:4])
    with pytest.raises(RunError, match="plant-5: it is not connected"):
        second.federate(run_config(tmp_path, "", resume=True))
    third = Tap(nodes).federate(run_config(tmp_path, "", resume=True))
    assert_nothing_leaks(first, second, third)


def test_a_resume_opens_no_second_census_and_does_without_a_lost_site(plants, tmp_path):
    rows, out = rows_of(plants.history), tmp_path / "run"
    nodes = deployed_nodes(manifest := write_manifest(tmp_path / "m.csv", rows))
    first = Tap(nodes).federate(run_config(out, "scaffold", *QUICK))
    write_manifest(manifest, rows[:-1])
    changed = Tap([node | {"cache": str(tmp_path / "cache")} for node in nodes])
    with pytest.raises(InputError, match=r"\(plant-5\) or their recordings have changed"):
        changed.federate(run_config(out, "", resume=True))
    assert not any(carries(reply.content, Masked) for reply in changed.sent)
    last = Tap(nodes[:4]).federate(run_config(out, "", "rounds=3", resume=True))
    assert_nothing_leaks(first, last)
    assert len(fedfault.load(out).metrics.rounds) == 3


def test_a_census_that_failed_binds_the_run_to_its_sites_and_their_windows(plants, tmp_path):
    rows, out = rows_of(plants.history), tmp_path / "run"
    nodes = deployed_nodes(manifest := write_manifest(tmp_path / "m.csv", rows))
    with pytest.raises(RunError):
        Tap(nodes, lambda message: to(message, 104, "query.census")).federate(run_config(out))
    with pytest.raises(InputError, match="now without plant-5"):
        Tap(nodes[:4]).federate(run_config(out, "", resume=True))
    write_manifest(manifest, rows[:-1])
    with pytest.raises(InputError, match="have changed"):
        (again := Tap(nodes)).federate(run_config(out, "", resume=True))
    assert not carries(again.sent[-1].content, Masked)


def test_a_migration_a_resume_and_a_join_give_nothing_away(tmp_path):
    manifest = write_move(tmp_path, MACHINES["bearing"])
    rows = rows_of(manifest)
    rows += [row | {"site": "plant-6"} for row in rows if row["site"] == "plant-5"]
    nodes = deployed_nodes(write_manifest(tmp_path / "six.csv", rows))
    anchors = [{"anchor": "light-duty"}, {"anchor": "heavy-duty"}]
    config = run_config(tmp_path / "run", "anchors", "model=mlp", "rounds=4", "stacker=logistic")
    first = Tap([*nodes[:5], *anchors]).federate(config)
    again = run_config(tmp_path / "run", "", "rounds=5", resume=True)
    second = Tap([*nodes[:1], *nodes[2:], *anchors]).federate(again)
    events = fedfault.load(tmp_path / "run").metrics.events
    assert {"migrated", "joined"} <= {each.kind for each in events}
    assert len(assert_nothing_leaks(first, second)) == 2
    checks = [
        unpacked(r.content, RoundCheck) for r in first.replies if carries(r.content, RoundCheck)
    ]
    assert len({each.confusion.sum() for each in checks} - {0}) == 1  # though plant-1 has grown
    stored = b"".join(f.read_bytes() for f in (tmp_path / "run").rglob("*") if f.is_file())
    assert b'"summary":{' not in stored


def test_a_site_with_nothing_to_give_does_not_count_towards_a_block(plants, tmp_path):
    rows = [row for row in rows_of(plants.history) if row["site"] == "plant-1"]
    rows.append({**rows_of(plants.later)[0], "site": "plant-2"})  # too few windows
    grid = Tap(deployed_nodes(write_manifest(tmp_path / "m.csv", rows)))
    with pytest.raises(InputError, match="masks need 2 sites with enough windows"):
        grid.federate(run_config(tmp_path / "run"))
    censuses = [reply.content for reply in grid.sent if carries(reply.content, Census)]
    assert [carries(each, Masked) for each in censuses] == [True, False]


@pytest.mark.parametrize(
    ("cohort", "change", "reason"),
    [
        (["plant-1", "plant-3"], {}, "could give one of them away"),
        (["plant-1"], {}, "could give one of them away"),
        (None, {}, "used this mask before"),
        (["plant-1", "plant-3"], {"circle": ["plant-1", "plant-3"]}, "another circle"),
        (None, {"mask": "none"}, "demands mask=sums"),
        (None, {"min_group": 1}, "demands min_group of at least 2"),
    ],
)
def test_a_site_refuses_a_cloud_that_asks_for_more(plants, tmp_path, cohort, change, reason):
    grid = WiretappedGrid(deployed_nodes(plants.history)).federate(run_config(tmp_path))
    asked = next(each.content for each in grid.messages if to(each, 100, "train"))
    briefing = unpacked(asked, Briefing)
    if "circle" in change:
        change = {"circle": {name: briefing.terms.circle[name] for name in change["circle"]}}
    terms = briefing.terms.model_copy(update=change)
    asked = adding(asked, briefing.model_copy(update={"terms": terms}))
    asked = adding(asked, Cohort(sites=cohort, nonce="new")) if cohort else asked
    reply = grid.deliver(Message(asked, 100, "train"))
    assert reason in reply.error.reason


def test_without_a_cohort_a_site_sends_zeros(plants, tmp_path):
    grid = WiretappedGrid(deployed_nodes(plants.history)).federate(run_config(tmp_path))
    asked = next(each.content for each in grid.messages if to(each, 100, "train"))
    del asked["config"]["Cohort"]
    reply = grid.deliver(Message(asked, 100, "train")).content
    assert list(reply["config"]) == ["ClassSums"] and not unpacked(reply, ClassSums).products.any()
