"""The last exchange: each deployed site gets the model, for `predict` and `monitor`."""

from flwr.app import ArrayRecord, Message

from fedfault.diagnosis.metrics import Metrics
from fedfault.diagnosis.model import Model
from fedfault.models.site_networks import SiteNetworks, Withheld
from fedfault.servers.federation import Federation
from fedfault.servers.offers import Offers
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.delivery import Delivery
from fedfault.strategies.payloads import carrying


def hand_out(
    delivery: Delivery,
    strategy: FaultStrategy,
    arrays: ArrayRecord,
    federation: Federation,
    offers: Offers,
) -> None:
    withheld, traffic = isinstance(delivery.model.classifier, Withheld), federation.traffic()
    record = delivery.record.model_copy(update={"status": "training", "extends": ""})
    shared = {"metrics": _without_names(delivery.metrics), "record": record}
    messages = []
    for node in (node for node in federation.connected() if node in offers.sites):
        site, classifier = offers.sites[node].site, delivery.model.classifier
        parcel = strategy.parcel_for(site, arrays)
        if site not in strategy.holdings or (
            isinstance(classifier, SiteNetworks) and classifier.at(site) is classifier
        ):
            continue  # it never joined, or the run has only the other sites' own models
        if parcel is not None and (withheld or not offers.sites[node].simulated_nodes):
            own = {"model": _model_of(site, delivery.model), "traffic": traffic[site]}
            content = carrying(strategy.briefing, delivery.model_copy(update=shared | own), *parcel)
            messages.append(Message(content, node, "query.deliver"))
    if messages:  # a model that the cloud has is not lost with a site that misses it
        federation.exchange(messages, quorum=None if withheld else 0)


def _model_of(site: str, model: Model) -> Model:
    if isinstance(model.classifier, SiteNetworks):
        return model.model_copy(update={"classifier": model.classifier.at(site)})
    return model


def _without_names(metrics: Metrics) -> Metrics:
    bayesian = metrics.bayesian
    if bayesian:
        bayesian = bayesian.model_copy(update={"accuracy_by_epoch": {}, "hops": []})
    lists: dict[str, object] = {key: [] for key in ("sites", "left_out", "events", "anchors")}
    return metrics.model_copy(update=lists | {"heterogeneity": None, "bayesian": bayesian})
