"""The last message of a run."""

from fedfault.codec import Payload
from fedfault.diagnosis.metrics import Metrics, Traffic
from fedfault.diagnosis.model import Model
from fedfault.diagnosis.run_folder import RunRecord
from fedfault.signals.cache import key_of
from fedfault.strategies.assessment import Assessment


class Delivery(Payload):
    """What a site needs for a run folder of its own. It names no other site."""

    model: Model
    record: RunRecord
    metrics: Metrics
    assessment: Assessment
    position: int | None  # of the model in a judgement; None for the lead strategy's own
    traffic: Traffic


def models_folder(run_id: str) -> str:
    """Below a site's state folder."""
    return f"models/{key_of(run_id)[:12]}"
