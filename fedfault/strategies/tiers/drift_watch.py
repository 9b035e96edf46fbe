"""An edge's watch over the recordings that arrive during a run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.models.neural import Network
from fedfault.models.prototypes import Prototypes
from fedfault.signals.cache import key_of
from fedfault.signals.centres import summed_values
from fedfault.signals.drift import LEAST_WINDOWS, shift_of, thinned
from fedfault.signals.manifest import spelling_key
from fedfault.signals.sketch import Sketch
from fedfault.signals.table import ALL, WindowTable
from fedfault.strategies.payloads import Briefing
from fedfault.strategies.refit import embedding_sums
from fedfault.strategies.sealing import Envelope, PublicKeys
from fedfault.strategies.site import Site
from fedfault.strategies.tiers.aggregation import Task
from fedfault.strategies.tiers.handover import MOSTLY, Encoder, Report, Syn, address, adopt
from fedfault.strategies.tiers.migration import Outcome, anchor_party, edge_party


class Batch(Payload):
    """Recordings that arrived together."""

    rows: list[str]
    use: Literal["all", "faults", "none yet"]
    distance: float = 0
    threshold: float = 0
    id: str = ""  # of its report


class Watch(Payload):
    reference: dict[str, Array]  # some windows of each label
    origin: list[str] = []  # the rows that it was renewed from
    batches: list[Batch] = []
    alarm: bool = False


class Drifted(Payload):
    """Beside a training reply."""

    id: str
    distance: float
    threshold: float
    report: Envelope


class Tidings(Payload):
    """Beside a training message."""

    outcomes: dict[str, Outcome] = {}
    parcel: Envelope | None = None
    sender: PublicKeys | None = None


class DriftWatch:
    def __init__(self, site: Site, briefing: Briefing) -> None:
        self.base, self.briefing = site, briefing
        self.healthy = spelling_key(briefing.recipe.healthy)
        self.state = site.recall("watch", Watch)  # None until a recording arrives

    @property
    def pending(self) -> Batch | None:
        last = self.state.batches[-1] if self.state and self.state.batches else None
        return last if last and last.use == "none yet" else None

    def site(self) -> Site:
        """With the arrivals that it may learn from."""
        runs = list(self.base.windows.runs)
        for batch in self.state.batches if self.state else ():
            if batch.use != "none yet":
                own = self.base.arrivals.runs(batch.rows)
                runs += [run for run in own if batch.use == "all" or run.label != self.healthy]
        return replace(self.base, windows=replace(self.base.windows, runs=runs))

    def present(self) -> WindowTable:
        """The windows that stand for how the edge runs now."""
        return (
            self._table(self.state.origin)
            if self.state and self.state.origin
            else self.base.windows
        )

    def advance(self, number: int, tidings: Tidings, model: Network) -> None:
        if tidings.parcel and tidings.sender:
            self._take_encoder(tidings.parcel, tidings.sender)
        if self.state and (batch := self.pending) and batch.id in tidings.outcomes:
            self._keep(self._settled(self.state, batch, tidings.outcomes[batch.id]))
        known = {row for batch in (self.state.batches if self.state else ()) for row in batch.rows}
        if not self.pending and (rows := self.base.arrivals.fresh(known, number)):
            self._test(
                self.state or Watch(reference=self._by_label(self.base.windows)), rows, model
            )

    def report(self, task: Task, trained: Network, windows: float) -> Drifted:
        """To the edge's anchor. The weights wait here in case a SYN is asked for."""
        batch = self.pending
        assert self.state and batch
        table, site = self._table(batch.rows), self.base
        counts = Sketch.of(table.chunks(ALL), len(table.classes), site.windows.shape).counts
        sketch = Sketch(
            counts=counts * (table.class_counts(ALL) >= site.min_windows)[:, None, None]
        )
        if not site.recall(f"syn {batch.id}", Syn):
            site.remember(
                f"syn {batch.id}", Syn(sketch=sketch, weights=trained.weights, windows=windows)
            )
        report = Report(
            sketch=sketch, alarm=self.state.alarm, anomalous=self._anomalous(table, trained)
        )
        parties = edge_party(site.name), anchor_party(task.anchor)
        sealed = site.keys.seal(
            report, address(self.briefing.run_id, batch.id, "report", *parties), task.keys
        )
        return Drifted(
            id=batch.id, distance=batch.distance, threshold=batch.threshold, report=sealed
        )

    def _test(self, state: Watch, rows: list[str], model: Network) -> None:
        current, reference = self._by_label(self._table(rows)), state.reference
        judged = {label for label in current if len(reference.get(label, ())) >= LEAST_WINDOWS}
        few = {
            label
            for label in judged
            if len(current[label]) < max(LEAST_WINDOWS / 2, self.base.min_windows)
        }
        if few:  # the rows of these labels wait for more
            labels = {row: {run.label for run in self.base.arrivals.runs([row])} for row in rows}
            if rest := [row for row in rows if not labels[row] & few]:
                self._test(state, rest, model)
            return
        shift = shift_of(reference, current, self.briefing.recipe.drift_threshold)
        # A known fault shows to the model long before it shows among all the features.
        if shift and (shift.drifted or self._anomalous(self._table(rows), model) >= MOSTLY):
            batch = Batch(
                rows=rows,
                id=key_of(self.base.name, rows)[:12],
                use="none yet",
                distance=shift.distance,
                threshold=shift.threshold,
            )
            self._keep(state.model_copy(update={"batches": [*state.batches, batch]}))
            return
        # The reference stays as it is, or a fault could grow by steps that each pass.
        batches = [*state.batches, Batch(rows=rows, use="all")]
        alarm = state.alarm and self.healthy not in judged
        self._keep(
            Watch(reference=current | reference, origin=state.origin, batches=batches, alarm=alarm)
        )

    def _settled(self, state: Watch, batch: Batch, outcome: Outcome) -> Watch:
        """Only a condition that another anchor knows becomes the new normal."""
        changes: dict[str, object] = {"alarm": state.alarm or outcome == "alarm"}
        if outcome == "timeout":
            batch = batch.model_copy(update={"id": key_of(batch.id)[:12]})
        elif outcome in ("moved", "kept"):
            batch = batch.model_copy(update={"use": "all"})
            reference = self._by_label(self._table(batch.rows))
            if self.healthy in state.reference:  # it must never be left to whatever comes next
                reference.setdefault(self.healthy, state.reference[self.healthy])
            changes |= {"reference": reference, "origin": batch.rows}
        else:
            batch = batch.model_copy(update={"use": "faults"})
        return state.model_copy(update=changes | {"batches": [*state.batches[:-1], batch]})

    def _take_encoder(self, parcel: Envelope, sender: PublicKeys) -> None:
        key, party = parcel.address.purpose.removeprefix("encoder "), edge_party(self.base.name)
        expected = address(self.briefing.run_id, key, "encoder", parcel.address.sender, party)
        adopt(self.base, key, self.base.keys.open(parcel, expected, sender, Encoder).weights)

    def _anomalous(self, table: WindowTable, trained: Network) -> float:
        """The share of the healthy windows that lie nearest to a fault, beyond what is usual here.

        By the frozen encoder of the last migration, else by the network in training.
        """
        frozen = self.base.recall("encoder", Encoder)
        encoder = Network(architecture=trained.architecture, weights=(frozen or trained).weights)
        new, usual = (self._healthy_windows(each) for each in (table, self.present()))
        if not (new and usual and encoder.has_head):
            return 0
        # Not with later arrivals, by which a growing fault would drag the healthy prototype along.
        known = [
            *self.base.windows.runs,
            *(self.present().runs if self.state and self.state.origin else ()),
        ]
        sums = embedding_sums(
            encoder.flat, replace(self.base, windows=replace(table, runs=known)), ALL
        )
        prototypes = Prototypes(
            encoder=encoder,
            measure=self.briefing.recipe.similarity,
            anchors=[""],
            counts=sums.counts[None],
            totals=sums.totals[None],
        )
        now, before = ((prototypes.nearest(x)[0] != labels).mean() for x, labels in (new, usual))
        return float(now - before)

    def _healthy_windows(self, table: WindowTable) -> tuple[Array, Array] | None:
        own = replace(table, runs=[run for run in table.runs if run.label == self.healthy])
        return next(own.chunks(ALL), None)

    def _table(self, rows: Sequence[str]) -> WindowTable:
        return replace(self.base.windows, runs=self.base.arrivals.runs(rows))

    def _by_label(self, table: WindowTable) -> dict[str, Array]:
        parts: dict[str, list[Array]] = {}
        for stored, labels in table.stored_chunks(ALL):
            values = summed_values(stored, self.briefing.plan)
            for label in np.unique(labels):
                own = thinned(values[labels == label])
                parts.setdefault(spelling_key(table.classes[label]), []).append(own)
        return {label: thinned(np.concatenate(own)) for label, own in parts.items()}

    def _keep(self, state: Watch) -> None:
        self.base.remember("watch", state)
        self.state = state
