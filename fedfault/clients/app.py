"""The ClientApp. Each message may reach a new process, so handlers keep nothing in memory."""

import logging
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedfault.clients.config import SiteConfig, own_setting
from fedfault.clients.offer import make_offer
from fedfault.clients.preparation import open_site, take_census
from fedfault.errors import InputError, describe
from fedfault.storage import write_atomically
from fedfault.strategies import strategy_class
from fedfault.strategies.base import FaultStrategy, Site
from fedfault.strategies.payloads import Briefing, Invitation, SiteError, carrying, unpacked


def keep_errors_at_the_site(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """An error's text may name files or hold samples, so the cloud learns only its kind."""
    log = logging.getLogger(__name__)
    try:
        return handle(message, context)
    except (InputError, OSError) as error:
        # A launcher on this machine names a file, to show the cause to its user.
        if file := own_setting(context.node_config, "error-file"):
            write_atomically(Path(file), describe(error), durable=False)
        else:
            log.error("%s", describe(error))
        reply = Error(SiteError.BAD_INPUT, "it cannot use its input; its own log says why")
    except Exception as error:
        log.exception("The site failed.")
        reply = Error(SiteError.CRASH, f"it failed with {type(error).__name__}; see its own log")
    return Message(reply, reply_to=message)


app = ClientApp(mods=[keep_errors_at_the_site])


@app.query("offer")
def offer(message: Message, context: Context) -> Message:
    patterns = unpacked(message.content, Invitation).channels
    answer = make_offer(SiteConfig.of(context.node_config), patterns)
    return Message(carrying(answer), reply_to=message)


@app.query("census")
def census(message: Message, context: Context) -> Message:
    answer = take_census(SiteConfig.of(context.node_config), unpacked(message.content, Briefing))
    return Message(carrying(answer), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    strategy, site = _resume(message, context)
    return Message(strategy.train_at_site(site, message.content), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    strategy, site = _resume(message, context)
    return Message(carrying(strategy.validate_at_site(site, message.content)), reply_to=message)


def _resume(message: Message, context: Context) -> tuple[FaultStrategy, Site]:
    briefing = unpacked(message.content, Briefing)
    site = open_site(SiteConfig.of(context.node_config), briefing)
    return strategy_class(briefing.recipe)(briefing), site
