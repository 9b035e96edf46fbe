"""The last exchanges: the sites validate the model, and the cloud calibrates and judges it."""

from collections.abc import Sequence

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from fedfault import progress
from fedfault.diagnosis.metrics import Metrics
from fedfault.diagnosis.model import Classifier, Model
from fedfault.diagnosis.run_folder import RunRecord
from fedfault.diagnosis.scores import macro_f1
from fedfault.diagnosis.tally import (
    CENTRES_MARGIN,
    DISCRIMINANT_MARGIN,
    TEMPERATURES,
    Tally,
    distance_limit,
)
from fedfault.servers.assessment import Assessment
from fedfault.servers.choice import Choice
from fedfault.servers.federation import Federation
from fedfault.servers.offers import Offers
from fedfault.servers.rounds import Checkpoint, with_score
from fedfault.servers.stacking import stack
from fedfault.signals.centres import Whereabouts
from fedfault.signals.spread import ClassTotals
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.exact import Exact
from fedfault.strategies.payloads import SiteValidation, adding, flaw_of, to_record, unpacked


def conclude(
    trained: Sequence[tuple[FaultStrategy, Checkpoint]],
    federation: Federation,
    offers: Offers,
    record: RunRecord,
) -> tuple[Model, Metrics]:
    """`trained` has the recipe's own strategy first, then each further member's."""
    strategies, opening = [strategy for strategy, _ in trained], trained[0][1].opening
    briefing, recipe = opening.briefing, opening.briefing.recipe
    federation.quorum = max(strategy.quorum for strategy in strategies)
    for site in (site for site in opening.sites if site not in federation.sites().values()):
        federation.leave_out(site, None, "it is no longer connected")
    choice: Choice | None = None
    with progress.stage("Validating"):
        arrays = [s.before_validation(to_record(last.arrays), federation) for s, last in trained]
        if recipe.meta_learner or recipe.members or strategies[0].uses_anchors:
            entries = [s.candidates(own) for s, own in zip(strategies, arrays, strict=True)]
            choice = stack(entries, opening, federation, offers)
        lead = choice.lead if choice else 0
        own_distances = isinstance(strategies[lead], Exact) and not choice
        known = None if own_distances else _whereabouts(federation)
        results = _validate(strategies[lead], arrays[lead], federation, opening.sites, known)
    strategy, held_out = strategies[lead], Tally.total([result.federated for result in results])
    classifier: Classifier = strategy.classifier(strategy.after_validation(arrays[lead], results))
    distances = [result.distances for result in results if result.distances is not None]
    prototypes = strategy.prototypes(arrays[lead], dict(zip(opening.sites, results, strict=True)))
    bayesian = strategy.bayesian_metrics(arrays[lead], results)
    if choice:
        classifier = choice.classifier(classifier)
        results = [choice.validation(*each) for each in zip(opening.sites, results, strict=True)]

    members = [opening.censuses[name] for name in opening.sites]
    assessment = Assessment(briefing, members, results, baseline=strategy.simulation_only)
    positions, traffic = {name: n for n, name in enumerate(opening.sites)}, federation.traffic()
    topology = strategies[0].topology(arrays[0])
    centres, limit = None, distance_limit(assessment.tally.distances, DISCRIMINANT_MARGIN)
    if known and not limit:
        centres, limit = known.centres(), distance_limit(np.sum(distances, 0), CENTRES_MARGIN)
    assert briefing.scaler
    model = Model(
        classes=briefing.classes,
        plan=briefing.plan,
        scaler=briefing.scaler,
        classifier=classifier,
        temperature=TEMPERATURES[assessment.tally.best],
        review_below=recipe.review_below,
        levels=opening.levels,
        centres=centres,
        prototypes=prototypes,
        distance_limit=limit,
    )
    strategy.deliver(arrays[lead], model, record)
    return model, Metrics(
        strategy=recipe.strategy,
        model=recipe.model,
        classes=briefing.classes,
        healthy=assessment.healthy,
        not_validated=assessment.not_validated(),
        validation=assessment.validation(),
        sites=[
            assessment.site(name, positions.get(name), census, traffic[name])
            for name, census in opening.censuses.items()
        ],
        rounds=with_score(trained[lead][1].history, macro_f1(held_out.confusion)),
        exchanges=federation.exchanges,
        left_out=federation.left_out,
        heterogeneity=opening.heterogeneity,
        anchors=[choice.scored(anchor, traffic) for anchor in topology] if choice else [],
        stacking=choice.findings() if choice else None,
        events=federation.events,
        bayesian=bayesian,
    )


def _whereabouts(federation: Federation) -> Whereabouts:
    spreads = federation.spreads.values()
    return Whereabouts(
        by_class=ClassTotals.total([spread.by_class for spread in spreads]),
        squares=np.sum([spread.squares for spread in spreads], axis=0),
        sites=list(federation.spreads),
    )


def _validate(
    strategy: FaultStrategy,
    arrays: ArrayRecord,
    federation: Federation,
    sites: Sequence[str],
    known: Whereabouts | None,
) -> list[SiteValidation]:
    """A result for each of these sites, an empty one where it gave none."""
    silence = SiteValidation(federated=Tally.empty(strategy.classes), alone=None)
    shapes = {name: values.shape for name, values in silence.federated}

    def flaw(content: RecordDict) -> str | None:
        return flaw_of(dict(unpacked(content, SiteValidation).federated), shapes)

    messages = [*strategy.configure_evaluate(strategy.rounds, arrays, ConfigRecord(), federation)]
    for message in messages:
        message.content = adding(message.content, known) if known else message.content
    answers = {
        federation.names[reply.metadata.src_node_id]: unpacked(reply.content, SiteValidation)
        for reply in federation.exchange(messages, flaw)
    }
    return [answers.get(site, silence) for site in sites]
