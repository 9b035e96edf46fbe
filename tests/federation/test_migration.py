"""Drift at an edge, and its move to another anchor."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from flwr.app import Error, Message
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import fedfault
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.moving import write_move
from fedfault.signals.synthetic.physics import Conditions
from fedfault.strategies.payloads import carries, unpacked
from fedfault.strategies.site import Node
from fedfault.strategies.tiers.drift_watch import Watch
from fedfault.strategies.tiers.handover import (
    Encoder,
    Report,
    Request,
    Syn,
    Territory,
    address,
    decide,
    take_step,
)
from fedfault.strategies.tiers.migration import MAX_TRIES, STEPS, Ledger, anchor_party, edge_party
from fedfault.strategies.tiers.survey import Sketches, Surveyor
from tests.federation.test_grouping import sketch
from tests.helpers import (
    WiretappedGrid,
    deployed_nodes,
    is_round,
    rows_of,
    run_config,
    simulated_nodes,
    write_manifest,
)

QUICK = ("model=mlp", "stacker=none", "rounds=5")
MOVE = [(3, kind) for kind in ("drift", "syn", "syn-ack", "ack", "migrated")]
SHIFTS = {"x": 0, "y": 0.5}
TERRITORIES = {
    name: Territory(sketch=sketch([0, 1], shift), reach=0.1) for name, shift in SHIFTS.items()
}


class Protocol(RuleBasedStateMachine):
    """Two edges of x, which can spare only one, and one of y want to change sides.

    Each step runs on a new Node over the same folder, so the nodes restart all the time.
    """

    def __init__(self):
        super().__init__()
        self.folder = Path(mkdtemp())
        self.first = dict(zip("abcdef", "xxxyyy", strict=True))
        self.ledger = Ledger(homes=self.first)
        self.checkpoint, self.requests, self.answers, self.models = (
            self.ledger.to_bytes(),
            [],
            [],
            0,
        )
        parties = [*map(edge_party, self.first), *map(anchor_party, "xy")]
        self.keys = {party: self.node(party).keys.public() for party in parties}
        self.sketches = {anchor: self.sealed_sketches(anchor) for anchor in "xy"}

    def node(self, party):
        return Node(party, self.folder / party, self.folder / f"{party}.json", None)

    @rule(edge=st.sampled_from("abd"))
    def report(self, edge):
        node, home = self.node(edge_party(edge)), anchor_party(self.first[edge])
        now = sketch([0, 1], 0.5 - SHIFTS[self.first[edge]])
        node.remember(f"syn {edge}", Syn(sketch=now, weights={"w": np.array([1000.0])}, windows=1))
        report, place = (
            Report(sketch=now, alarm=False, anomalous=0),
            address("r", edge, "report", node.name, home),
        )
        self.ledger = self.ledger.reported(
            edge, edge, node.keys.seal(report, place, self.keys[home])
        )

    @precondition(lambda self: self.ledger.under_way())
    @rule(
        data=st.data(), fate=st.sampled_from(["arrives"] * 4 + ["is in the network", "times out"])
    )
    def ask(self, data, fate):
        migration = data.draw(st.sampled_from(self.ledger.under_way()))
        self.requests.append(self.request(migration))
        if fate == "arrives":
            self.answers.append(self.step(self.requests[-1]))
            self.ledger = self.ledger.answered(self.answers[-1], least=2)
        elif fate == "times out":
            self.ledger = self.ledger.waited(migration.edge)

    @precondition(lambda self: self.requests)
    @rule(data=st.data())
    def any_earlier_request_arrives(self, data):
        self.answers.append(self.step(data.draw(st.sampled_from(self.requests))))

    @precondition(lambda self: self.answers)
    @rule(data=st.data())
    def any_earlier_answer_arrives(self, data):
        self.ledger = self.ledger.answered(data.draw(st.sampled_from(self.answers)), least=2)

    @rule(restart=st.sampled_from([False, False, True]))
    def the_cloud_checkpoints_or_restarts(self, restart):
        self.ledger = Ledger.from_bytes(self.checkpoint) if restart else self.ledger
        self.checkpoint = self.ledger.to_bytes()

    def request(self, migration):
        self.models += 2  # the target's model moves on between requests
        weights = {"w": np.array([float(self.models)])}
        return Request(
            migration=migration,
            keys=self.keys,
            sketches=self.sketches[migration.source],
            homes=self.first,
            weights=weights,
            windows=1,
        )

    def sealed_sketches(self, anchor):
        to = Surveyor(anchor=anchor, keys=self.keys[anchor_party(anchor)], round=1)
        envelopes = {
            edge: self.node(edge_party(edge)).keys.seal(
                sketch([0, 1], SHIFTS[home] + 0.05 * (edge in "cf")), to.address("r", edge), to.keys
            )
            for edge, home in self.first.items()
        }
        senders = {edge: self.keys[edge_party(edge)] for edge in self.first}
        shape = sketch([0, 1], 0).counts.shape
        return Sketches(surveyor=to, shape=shape, envelopes=envelopes, senders=senders)

    def step(self, request):
        before = self.merged(request.migration.id)
        answer = take_step(self.node(request.migration.party), "r", request)
        after = self.merged(request.migration.id)
        if request.migration.step == "syn-ack":
            assert after == ((1000 + request.weights["w"][0]) / 2 if before is None else before)
        return answer

    def merged(self, edge):
        target = "y" if self.first[edge] == "x" else "x"
        kept = self.node(anchor_party(target)).recall(f"merged {edge}", Encoder)
        return kept and kept.weights["w"][0]

    @invariant()
    def an_edge_has_one_anchor_and_moves_only_once_both_have_adopted(self):
        homes = self.ledger.homes
        assert homes.keys() == self.first.keys()
        assert min(list(homes.values()).count(name) for name in "xy") >= 2
        encoders = [
            self.node(anchor_party(name)).recall("encoder", Encoder) or Encoder() for name in "xy"
        ]
        for encoder in encoders:
            assert len(encoder.migrations) == len(set(encoder.migrations))
            assert not encoder.migrations or encoder.weights["w"][0] == self.merged(
                encoder.migrations[-1]
            )
        for edge, home in homes.items():
            moved = (
                edge in self.ledger.migrations and self.ledger.migrations[edge].outcome == "moved"
            )
            assert (home != self.first[edge]) == moved
            assert not moved or all(edge in each.migrations for each in encoders)

    def teardown(self):
        """It ends both if nothing more arrives and if everything does."""
        silent = lively = self.ledger
        for _ in range(MAX_TRIES):
            for migration in silent.under_way():
                silent = silent.waited(migration.edge)
        for _ in STEPS:
            for migration in lively.under_way():
                lively = lively.answered(self.step(self.request(migration)), least=2)
        assert not silent.under_way() and not lively.under_way()
        shutil.rmtree(self.folder)


TestProtocol = Protocol.TestCase
TestProtocol.settings = settings(max_examples=40, stateful_step_count=40)


@pytest.mark.parametrize(
    ("shift", "verdict"),
    [(0.5, "move"), (0.27, "stay"), (0, "stay"), (-1, "stay"), (0.8, "alarm")],  # 0.8 is a fault
)
def test_a_move_needs_an_anchor_that_is_clearly_nearer_and_near(shift, verdict):
    report = Report(sketch=sketch([0], shift, seed=1), alarm=False, anomalous=0)
    assert decide(report, "x", TERRITORIES, healthy=0)["verdict"] == verdict
    assert decide(report.model_copy(update={"alarm": True}), "x", TERRITORIES, 0) == {
        "verdict": "alarm"
    }


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    return write_move(tmp_path_factory.mktemp("moving"), MACHINES["bearing"])


def events(run):
    return [(each.round, each.kind) for each in fedfault.load(run).metrics.events]


def notes(folder, kind):
    found = []
    for file in folder.glob("*/v1-note-*"):
        try:
            found.append(kind.from_bytes(file.read_bytes()))
        except ValueError:
            continue
    return found


def test_a_moved_edge_migrates_once_and_the_encoder_reaches_all_but_the_cloud(moving, tmp_path):
    nodes = [{**node, "state": str(tmp_path / "nodes")} for node in simulated_nodes(moving, 2)]
    grid = WiretappedGrid(nodes).federate(
        run_config(tmp_path / "run", "anchors", *QUICK, "within=scaffold")
    )
    run = fedfault.load(tmp_path / "run")
    assert events(run.path) == MOVE
    assert list(run.metrics.anchors[0].edges) == ["plant-1", "plant-4", "plant-5"]
    adopted = [
        each.weights["parameters"] for each in notes(tmp_path / "nodes", Encoder) if each.migrations
    ]
    assert len(adopted) == 5 + 2 and all((each == adopted[0]).all() for each in adopted)
    [syn], seen = notes(tmp_path / "nodes", Syn), b""
    for message in grid.messages + grid.replies:
        seen += b"".join(v for v in message.content["config"].values() if isinstance(v, bytes))
    for secret in (adopted[0], syn.weights["parameters"]):
        assert secret[100:116].tobytes() not in seen
    page = fedfault.report(run.path).read_text()
    assert "Timeline" in page and "plant-1 migrated from light-duty to heavy-duty" in page


def test_rows_added_to_a_deployed_manifest_count_and_survive_a_restart(moving, tmp_path, caplog):
    rows = [{key: row[key] for key in row if key != "arrives"} for row in rows_of(moving)]
    manifest = write_manifest(tmp_path / "m.csv", rows[:60])

    def meddle(message, reply):
        if is_round(message, 2):
            write_manifest(
                manifest, [*rows, {**rows[0], "path": "half-copied.npz"}, {**rows[0], "label": ""}]
            )
        if (
            carries(message.content, Request)
            and unpacked(message.content, Request).migration.step == "ack"
        ):
            raise KeyboardInterrupt
        return reply

    nodes = [*deployed_nodes(manifest), {"anchor": "light-duty"}, {"anchor": "heavy-duty"}]
    with pytest.raises(KeyboardInterrupt):
        WiretappedGrid(nodes, meddle).federate(
            run_config(tmp_path / "run", "anchors", *QUICK, sites=5)
        )
    write_manifest(manifest, rows)
    nodes = [{**node, "cache": str(tmp_path / "emptied")} for node in nodes]
    WiretappedGrid(nodes).federate(run_config(tmp_path / "run", "", sites=5, resume=True))
    assert [kind for _, kind in events(tmp_path / "run")] == [kind for _, kind in MOVE]
    assert "half-copied.npz: no such file" in caplog.text


def test_two_edges_change_at_once_with_rows_of_the_same_names(moving, tmp_path):
    rows = rows_of(moving)
    rows += [{**row, "site": "plant-2"} for row in rows[60:]]
    run = fedfault.train(
        write_manifest(tmp_path / "m.csv", rows),
        tmp_path / "run",
        strategy="anchors",
        settings=QUICK,
    )
    outcomes = [
        (e.node, e.kind)
        for e in run.metrics.events
        if e.kind in ("migrated", "kept", "alarm", "held")
    ]
    assert outcomes == [("plant-1", "migrated"), ("plant-2", "kept")]


def test_a_step_that_fails_times_out_and_the_edge_reports_again(moving, tmp_path):
    failures = iter(range(MAX_TRIES))

    def meddle(message, reply):
        asked = carries(message.content, Request) and unpacked(message.content, Request).migration
        if asked and asked.step == "syn-ack" and next(failures, None) is not None:
            return Message(Error(2, "it is unreachable"), reply_to=message)
        return reply

    WiretappedGrid(simulated_nodes(moving, 2), meddle).federate(
        run_config(tmp_path, "anchors", *QUICK, "rounds=7")
    )
    assert events(tmp_path) == [*MOVE[:2], (5, "timeout"), *((6, kind) for _, kind in MOVE)]


def test_a_fixed_threshold_and_no_migration(moving, tmp_path):
    settings = [*QUICK, "migrate=false", "drift_threshold=0.1"]
    drift, kept = fedfault.train(
        moving, tmp_path, strategy="anchors", settings=settings
    ).metrics.events
    assert "threshold 0.10" in drift.text and kept.kind == "kept"


def test_a_slowly_growing_fault_raises_an_alarm_and_is_never_absorbed(moving, tmp_path):
    rows, machine, random = rows_of(moving)[:60], MACHINES["bearing"], np.random.default_rng(0)
    for step, severity in enumerate(np.linspace(0, 1, 11) ** 2):
        state = Conditions(rpm=1290, load=0.46, noise=0.75, mounting=0.92, severity=severity)
        np.save(tmp_path / f"{step}.npy", machine.record("outer_race", state, 3, random).T)
        rows.append({**rows[0], "path": f"{step}.npy", "sample_rate": 12_000, "arrives": step + 2})
    manifest = write_manifest(tmp_path / "m.csv", rows)
    run = fedfault.train(
        manifest, tmp_path / "run", strategy="anchors", settings=[*QUICK, "rounds=14"]
    )
    kinds = [kind for _, kind in events(run.path)]
    assert set(kinds) <= {"drift", "held", "alarm"} and kinds[-1] == "alarm"
    [watch] = notes(run.folder.site_state, Watch)
    uses = [batch.use for batch in watch.batches]
    assert uses[0] == "all" and set(uses[8:]) == {"faults"} and watch.alarm and not watch.origin
    assert len(watch.reference["normal"]) == run.metrics.sites[0].windows["normal"]
    assert run.predict(tmp_path / "10.npy", sample_rate=12_000)[0].label == "outer_race"
    assert "Inspect the machines" in (run.path / "report.html").read_text()


def test_the_study_of_drift(moving, tmp_path):
    rows = [{**row, "condition": row["anchor"]} for row in rows_of(moving)[:60]]
    manifest = write_manifest(tmp_path / "m.csv", rows)
    options = {"only": ["light-duty", "heavy-duty"], "settings": ["model=mlp", "rounds=6"]}
    study = fedfault.study("drift", manifest, tmp_path / "study", seeds=1, jobs=1, **options)
    assert "migrated in 1 of 1" in study.document.headline
    moved, stayed = (each.followed for each in study.results)
    assert moved[:4] == stayed[:4] and moved[4:] != stayed[4:] and moved[-1] > 0.75


def test_the_study_of_similarity(plants, tmp_path):
    options = {"settings": ["rounds=10", "merge_every=1"], "seeds": 1, "jobs": 1}
    [result] = fedfault.study("similarity", plants.history, tmp_path, **options).results
    assert len(result.likeness.macro_f1) == 7 and min(result.likeness.macro_f1.values()) > 0.5
    assert "t-SNE" in (tmp_path / "study.html").read_text()
