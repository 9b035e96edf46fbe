"""What every message passes through at a node, from the outside in."""

import logging
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context, Error, Message

from fedfault import plugins
from fedfault.clients import ledger
from fedfault.clients.config import SiteConfig, is_simulated, own_setting, state_of
from fedfault.clients.disclosure import disclosed
from fedfault.errors import InputError, Refusal, describe
from fedfault.parallel import one_blas_thread
from fedfault.storage import write_atomically
from fedfault.strategies.payloads import Briefing, Invitation, SiteError, carries, unpacked

Handler = Callable[[Message, Context], Message]


def keep_the_ledger(message: Message, context: Context, handle: Handler) -> Message:
    reply = handle(message, context)
    if not is_simulated(context.node_config):
        try:
            ledger.record(state_of(context.node_config), reply)
        except OSError as error:  # Flower would send its text, with the path
            logging.getLogger(__name__).error("%s", describe(error))
            return Message(Error(SiteError.CRASH, "it cannot write its ledger"), reply_to=message)
    return reply


def keep_errors_at_the_site(message: Message, context: Context, handle: Handler) -> Message:
    """An error's text may name files or hold samples, so the cloud learns only its kind."""
    log = logging.getLogger(__name__)
    try:
        with one_blas_thread():
            return handle(message, context)
    except Refusal as refusal:
        log.info("Refused a request: %s.", refusal)
        reply = Error(SiteError.REFUSED, str(refusal))
    except (InputError, OSError) as error:
        # A launcher on this machine names a file, to show the cause to its user.
        if file := own_setting(context.node_config, "error-file"):
            if not Path(file).exists():  # of several, the first site's
                write_atomically(Path(file), describe(error), durable=False)
        else:
            log.error("%s", describe(error))
        reply = Error(SiteError.BAD_INPUT, "it cannot use its input; its own log says why")
    except Exception as error:
        log.exception("The site failed.")
        reply = Error(SiteError.CRASH, f"it failed with {type(error).__name__}; see its own log")
    return Message(reply, reply_to=message)


def follow_the_policy(message: Message, context: Context, handle: Handler) -> Message:
    request = message.content
    briefing = unpacked(request, Briefing) if carries(request, Briefing) else None
    pooled = (
        briefing.recipe.strategy == "pooled" if briefing else unpacked(request, Invitation).pooled
    )
    config = SiteConfig.of(context.node_config, pooled)
    with plugins.only(config.policy.plugins):
        if briefing:
            config.policy.require_met_by(briefing, bool(config.anchor))
        if config.anchor and message.metadata.message_type not in _FOR_ANCHORS:
            raise Refusal("it is an anchor, and gives no sums of its own recordings")
        reply = handle(message, context)
    if reply.has_content():
        reply.content = disclosed(reply.content, request, config, briefing)
    return reply


_FOR_ANCHORS = {
    f"query.{topic}" for topic in ("offer", "keys", "survey", "aggregate", "migrate", "learn")
}
