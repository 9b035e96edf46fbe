"""The last exchanges: the sites validate the model, and the cloud calibrates and judges it."""

from collections.abc import Sequence

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from fedfault import progress
from fedfault.diagnosis.compilation import compiled
from fedfault.diagnosis.metrics import Metrics, Traffic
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
from fedfault.errors import RunError
from fedfault.servers.choice import Choice
from fedfault.servers.federation import Federation
from fedfault.servers.handout import hand_out
from fedfault.servers.offers import Offers
from fedfault.servers.opening import Opening
from fedfault.servers.rounds import Checkpoint, with_score
from fedfault.servers.stacking import stack
from fedfault.signals.centres import Whereabouts
from fedfault.signals.spread import ClassTotals
from fedfault.strategies.assessment import Assessment, validation_of_kept
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.delivery import Delivery
from fedfault.strategies.exact import Exact
from fedfault.strategies.payloads import (
    OwnValidation,
    SiteValidation,
    adding,
    carries,
    flaw_of,
    to_record,
    unpacked,
)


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
    for site, census in opening.censuses.items():
        if site not in opening.sites and not census.by_name:
            federation.leave_out(site, None, "it has too few windows to take part")
    choice: Choice | None = None
    with progress.stage("Validating"):
        arrays = [s.before_validation(to_record(last.arrays), federation) for s, last in trained]
        if recipe.meta_learner or recipe.members or strategies[0].uses_anchors:
            entries = [s.candidates(own) for s, own in zip(strategies, arrays, strict=True)]
            choice = stack(entries, opening, federation, offers)
        lead = choice.lead if choice else 0
        own_distances = isinstance(strategies[lead], Exact) and not choice
        known = None if own_distances else _whereabouts(federation, opening)
        results, by_name = _validate(
            strategies[lead], arrays[lead], federation, opening.sites, known
        )
    strategy, held_out = strategies[lead], Tally.total([result.federated for result in results])
    classifier: Classifier = strategy.classifier(strategy.after_validation(arrays[lead], results))
    distances = [result.distances for result in results if result.distances is not None]
    prototypes = strategy.prototypes(arrays[lead], dict(zip(opening.sites, results, strict=True)))
    bayesian = strategy.bayesian_metrics(arrays[lead], results)
    position = choice.position if choice else None
    if choice:
        classifier = choice.classifier(classifier)
        by_name = {
            site: validation_of_kept(own, choice.by_name.get(site), position)
            for site, own in by_name.items()
        }
        if position is not None:
            results = [validation_of_kept(results[0], choice.total, position)]

    members = [opening.censuses[name] for name in opening.sites]
    assessment = Assessment.of(briefing, members, results, baseline=strategy.simulation_only)
    if record.status == "complete" and briefing.terms.masked and not federation.counted:
        raise RunError("Too few sites answered to validate it anew. The run keeps its model.")
    hosts = {
        name: [(host, host.guests[number]) for host in by_name.values() if number in host.guests]
        for number, name in enumerate(opening.sites)
    }
    traffic = federation.traffic()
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
    model = compiled(model)
    metrics = Metrics(
        strategy=recipe.strategy,
        model=recipe.model,
        classes=briefing.classes,
        healthy=assessment.healthy,
        not_validated=assessment.not_validated(),
        validation=assessment.validation(),
        sites=[
            assessment.site(name, census, by_name.get(name), traffic[name], hosts.get(name, ()))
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
        masked=briefing.terms.masked,
    )
    delivery = Delivery(
        model=model,
        record=record,
        metrics=metrics,
        assessment=assessment,
        position=position,
        traffic=Traffic(),
    )
    hand_out(delivery, strategy, arrays[lead], federation, offers)
    return model, metrics.model_copy(update={"left_out": federation.left_out})


def _whereabouts(federation: Federation, opening: Opening) -> Whereabouts:
    spreads = [opening.total] if opening.total else federation.spreads.values()
    return Whereabouts(
        by_class=ClassTotals.total([spread.by_class for spread in spreads]),
        squares=np.sum([spread.squares for spread in spreads], axis=0),
        sites=list(opening.briefing.terms.circle if opening.total else federation.spreads),
    )


def _validate(
    strategy: FaultStrategy,
    arrays: ArrayRecord,
    federation: Federation,
    sites: Sequence[str],
    known: Whereabouts | None,
) -> tuple[list[SiteValidation], dict[str, SiteValidation]]:
    """A summand for each of these sites, empty where it gave none, and the results by name."""
    silence = SiteValidation(federated=Tally.empty(strategy.classes), alone=None)
    shapes = {name: values.shape for name, values in silence.federated}

    def flaw(content: RecordDict) -> str | None:
        return flaw_of(dict(unpacked(content, SiteValidation).federated), shapes)

    messages = [*strategy.configure_evaluate(strategy.rounds, arrays, ConfigRecord(), federation)]
    for message in messages:
        message.content = adding(message.content, known) if known else message.content
    replies = federation.exchange(messages, flaw)
    contents = {federation.names[reply.metadata.src_node_id]: reply.content for reply in replies}
    answers = {site: unpacked(content, SiteValidation) for site, content in contents.items()}
    return [answers.get(site, silence) for site in sites], {
        site: unpacked(content, OwnValidation).validation
        for site, content in contents.items()
        if carries(content, OwnValidation)
    }
