"""The last exchange: the sites validate the model, and the cloud calibrates and judges it."""

from flwr.app import ConfigRecord, RecordDict

from fedfault import progress
from fedfault.diagnosis.metrics import Metrics
from fedfault.diagnosis.model import Model
from fedfault.diagnosis.scores import macro_f1
from fedfault.diagnosis.tally import TEMPERATURES, Tally
from fedfault.servers.assessment import Assessment
from fedfault.servers.federation import Federation
from fedfault.servers.rounds import Checkpoint, with_score
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.payloads import Census, SiteValidation, flaw_of, to_record, unpacked


def conclude(
    strategy: FaultStrategy,
    federation: Federation,
    checkpoint: Checkpoint,
    censuses: dict[int, Census],
) -> tuple[Model, Metrics]:
    briefing, recipe, arrays = strategy.briefing, strategy.recipe, to_record(checkpoint.arrays)
    silence = SiteValidation(federated=Tally.empty(strategy.classes), alone=None)
    shapes = {name: values.shape for name, values in silence.federated}

    def flaw(content: RecordDict) -> str | None:
        return flaw_of(dict(unpacked(content, SiteValidation).federated), shapes)

    with progress.stage("Validating"):
        arrays = strategy.before_validation(arrays, federation)
        messages = strategy.configure_evaluate(strategy.rounds, arrays, ConfigRecord(), federation)
        replies = federation.exchange(messages, flaw)
    answers = {
        each.metadata.src_node_id: unpacked(each.content, SiteValidation) for each in replies
    }
    results = [answers.get(node, silence) for node in federation.members]
    members = [censuses[node] for node in federation.members]
    assessment = Assessment(briefing, members, results, baseline=strategy.simulation_only)
    positions = {node: position for position, node in enumerate(federation.members)}
    held_out = Tally.total([result.federated for result in results])
    assert briefing.scaler
    model = Model(
        classes=briefing.classes,
        plan=briefing.plan,
        scaler=briefing.scaler,
        classifier=strategy.classifier(strategy.after_validation(arrays, results)),
        temperature=TEMPERATURES[assessment.tally.best],
        review_below=recipe.review_below,
        levels=checkpoint.opening.levels,
        distance_limit=assessment.tally.distance_limit(),
    )
    return model, Metrics(
        strategy=recipe.strategy,
        model=recipe.model,
        classes=briefing.classes,
        healthy=assessment.healthy,
        not_validated=assessment.not_validated(),
        validation=assessment.validation(),
        sites=[
            assessment.site(name, positions.get(node), censuses[node], federation.traffic(node))
            for node, name in federation.names.items()
        ],
        rounds=with_score(checkpoint.history, macro_f1(held_out.confusion)),
        exchanges=federation.exchanges,
        left_out=federation.left_out,
        heterogeneity=checkpoint.opening.heterogeneity,
    )
