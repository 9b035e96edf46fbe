"""The ClientApp. Each message may reach a new process, so handlers keep nothing in memory."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod

from fedfault.clients.census import take_census
from fedfault.clients.config import SiteConfig
from fedfault.clients.familiarity import distances_at
from fedfault.clients.gate import (
    Handler,
    follow_the_policy,
    keep_errors_at_the_site,
    keep_the_ledger,
)
from fedfault.clients.index import build_index, open_site
from fedfault.clients.keepsake import keep_run
from fedfault.clients.offer import make_offer
from fedfault.errors import InputError
from fedfault.signals.centres import Whereabouts
from fedfault.strategies import strategy_class
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.panel import Judges, Panel, judgement_at, learner_at, moments_at
from fedfault.strategies.payloads import (
    CONFIG,
    Briefing,
    Invitation,
    carries,
    carrying,
    unpacked,
)
from fedfault.strategies.site import Anchor, Node, Site
from fedfault.strategies.tiers.aggregation import Order, aggregate_at
from fedfault.strategies.tiers.handover import Request, take_step
from fedfault.strategies.tiers.survey import Question, Sketches, survey_at
from fedfault.strategies.tiers.tiered import Enrolment, Tiered


def clip_if_asked(message: Message, context: Context, handle: Handler) -> Message:
    """Flower's client-side DP wrappers add noise for a clipping that they leave to the site."""
    if "clipping_norm" not in message.content.config_records[CONFIG]:
        return handle(message, context)
    adaptive = "Adaptive" in (unpacked(message.content, Briefing).recipe.wrapper or "")
    return (adaptiveclipping_mod if adaptive else fixedclipping_mod)(message, context, handle)


app = ClientApp(mods=[keep_the_ledger, keep_errors_at_the_site, follow_the_policy])


@app.query("offer")
def offer(message: Message, context: Context) -> Message:
    invitation = unpacked(message.content, Invitation)
    config = SiteConfig.of(context.node_config, invitation.pooled)
    return Message(carrying(make_offer(config, invitation)), reply_to=message)


@app.query("census")
def census(message: Message, context: Context) -> Message:
    return Message(carrying(take_census(*_briefed(message, context))), reply_to=message)


@app.train(mods=[clip_if_asked])
def train(message: Message, context: Context) -> Message:
    strategy, site = _resume(message, context)
    return Message(strategy.train_at_site(site, message.content), reply_to=message)


@app.query("strategy")
def query(message: Message, context: Context) -> Message:
    strategy, site = _resume(message, context)
    return Message(carrying(strategy.answer_at_site(site, message.content)), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    strategy, site = _resume(message, context)
    result = strategy.validate_at_site(site, message.content)
    if carries(message.content, Whereabouts):
        counted = open_site(*_briefed(message, context))  # as in the census, without arrivals
        distances = distances_at(counted, strategy.briefing, unpacked(message.content, Whereabouts))
        result = result.model_copy(update={"distances": distances})
    return Message(carrying(result), reply_to=message)


@app.query("moments")
def moments(message: Message, context: Context) -> Message:
    strategy, site = _resume(message, context)
    answer = moments_at(site, strategy.briefing.plan, unpacked(message.content, Panel))
    return Message(carrying(answer), reply_to=message)


@app.query("judge")
def judge(message: Message, context: Context) -> Message:
    strategy, site = _resume(message, context)
    panel, judges = unpacked(message.content, Panel), unpacked(message.content, Judges)
    answer = judgement_at(site, strategy.briefing, panel, judges)
    return Message(carrying(answer), reply_to=message)


@app.query("deliver")
def deliver(message: Message, context: Context) -> Message:
    keep_run(*_briefed(message, context), message.content)
    return Message(carrying(), reply_to=message)


@app.query("survey")
def survey(message: Message, context: Context) -> Message:
    config, briefing = _briefed(message, context)
    asked = unpacked(message.content, Question), unpacked(message.content, Sketches)
    answer = survey_at(_anchor(config, briefing), briefing.run_id, *asked)
    return Message(carrying(answer), reply_to=message)


@app.query("keys")
def keys(message: Message, context: Context) -> Message:
    anchor = _anchor(*_briefed(message, context))
    return Message(
        carrying(Enrolment(keys=anchor.keys.public(), min_group=anchor.min_group)), reply_to=message
    )


@app.query("aggregate")
def aggregate(message: Message, context: Context) -> Message:
    config, briefing = _briefed(message, context)
    strategy = strategy_class(briefing.recipe)(briefing)
    assert isinstance(strategy, Tiered)
    order = unpacked(message.content, Order)
    answer = aggregate_at(_anchor(config, briefing), order, strategy.within())
    return Message(carrying(answer), reply_to=message)


@app.query("migrate")
def migrate(message: Message, context: Context) -> Message:
    config, briefing = _briefed(message, context)
    node = Node(*config.places(config.anchor or config.rows(growing=True)[0], briefing.run_id))
    answer = take_step(node, briefing.run_id, unpacked(message.content, Request))
    return Message(carrying(answer), reply_to=message)


@app.query("learn")
def learn(message: Message, context: Context) -> Message:
    config, briefing = _briefed(message, context)
    _anchor(config, briefing)  # trees tell too much of their windows for an edge to send any
    recordings = build_index(config, briefing).open(config, briefing)
    answer = learner_at(recordings, briefing, unpacked(message.content, Panel))
    return Message(carrying(answer), reply_to=message)


def _anchor(config: SiteConfig, briefing: Briefing) -> Anchor:
    if not config.anchor:
        raise InputError("The cloud asked this site to act as an anchor, and it is none.")
    return Anchor(*config.places(config.anchor, briefing.run_id), min_group=config.policy.min_group)


def _briefed(message: Message, context: Context) -> tuple[SiteConfig, Briefing]:
    briefing = unpacked(message.content, Briefing)
    return SiteConfig.of(context.node_config, briefing.recipe.strategy == "pooled"), briefing


def _resume(message: Message, context: Context) -> tuple[FaultStrategy, Site]:
    config, briefing = _briefed(message, context)
    strategy = strategy_class(briefing.recipe)(briefing)
    return strategy, strategy.grown(open_site(config, briefing), message.content)
