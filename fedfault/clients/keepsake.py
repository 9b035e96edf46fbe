"""The run folder that a site ends with: the model, and its own scores beside the totals."""

import logging
from secrets import token_hex
from urllib.parse import quote

from flwr.app import RecordDict

from fedfault.clients.config import SiteConfig
from fedfault.clients.disclosure import node_in
from fedfault.clients.index import counted_index
from fedfault.diagnosis.run_folder import RunFolder
from fedfault.models.site_networks import Withheld
from fedfault.strategies import strategy_class
from fedfault.strategies.assessment import validation_of_kept
from fedfault.strategies.delivery import Delivery, models_folder
from fedfault.strategies.panel import OwnJudgement
from fedfault.strategies.payloads import Briefing, OwnValidation, unpacked

LATEST = "models/latest"  # a link in the state folder


def keep_run(config: SiteConfig, briefing: Briefing, content: RecordDict) -> None:
    delivery, index = unpacked(content, Delivery), counted_index(config, briefing)
    site, node, model = index.open(config, briefing), node_in(config, briefing), delivery.model
    if isinstance(model.classifier, Withheld):
        classifier = strategy_class(briefing.recipe)(briefing).withheld_at_site(site, content)
        model = model.model_copy(update={"classifier": classifier})
    scores = node.recall(OwnValidation.__name__, OwnValidation)
    judged = node.recall(OwnJudgement.__name__, OwnJudgement)
    result = None
    if scores:
        judgement = judged.judgement if judged else None
        result = validation_of_kept(scores.validation, judgement, delivery.position)
    own = delivery.assessment.site(site.name, index.census(site), result, delivery.traffic)

    name = f"site-{quote(site.name, safe='')}"[:200]
    folder = RunFolder(config.state / models_folder(briefing.whole_run) / name)
    folder.write_record(delivery.record)
    folder.finish(model, delivery.metrics.model_copy(update={"sites": [own], "local": True}))
    latest = config.state / LATEST
    newer = (
        RunFolder(latest).is_run() and RunFolder(latest).record().created > delivery.record.created
    )
    if not (config.simulated or newer):
        link = latest.with_name(f".{token_hex(8)}")
        link.symlink_to(folder.path.relative_to(latest.parent))
        link.replace(latest)
    logging.getLogger(__name__).info("The model of %s is in %s.", site.name, folder.path)
