"""Exchanges whose sums are masked. The cloud opens their total, and nothing else.

The total takes the place of one site's sums, and the others' stay zero. Code that adds up replies
so works alike with masks and without.
"""

from collections.abc import Callable, Mapping, Sequence
from secrets import token_hex

from flwr.app import Message

from fedfault.errors import RunError
from fedfault.strategies.masks import total_of
from fedfault.strategies.payloads import adding, carries, unpacked
from fedfault.strategies.summands import ESSENTIAL, filled, summands_of
from fedfault.strategies.terms import Cohort, Masked, Terms


def masked_exchange(
    messages: Sequence[Message],
    terms: Terms,
    names: Mapping[int, str],
    exchange: Callable[[list[Message]], list[Message]],
) -> tuple[list[Message], list[str]]:
    """The sound replies, and the sites whose sums are in the total.

    If a site fails, the whole blocks that are left are asked again. A round's training is not
    repeated just for its score.
    """
    asked = {names[message.metadata.dst_node_id]: message for message in messages}
    cohort, replies = terms.cohort_among(asked), dict[str, Message]()
    while True:
        note = Cohort(sites=cohort, nonce=token_hex(16))
        sent = [
            Message(
                adding(each.content, note), each.metadata.dst_node_id, each.metadata.message_type
            )
            for each in asked.values()
        ]
        fresh = {names[reply.metadata.src_node_id]: reply for reply in exchange(sent)}
        for name in asked.keys() - fresh.keys():
            replies.pop(name, None)
        replies |= fresh
        if all(name in fresh for name in cohort):
            return list(replies.values()), _opened({name: fresh[name] for name in cohort})
        cohort = terms.cohort_among(fresh.keys() & set(cohort))
        if not cohort or not needs_total(fresh[cohort[0]]):
            return list(replies.values()), []
        asked = {name: asked[name] for name in cohort}


def needs_total(reply: Message) -> bool:
    return any(carries(reply.content, kind) for kind in ESSENTIAL)


def _opened(replies: Mapping[str, Message]) -> list[str]:
    if not replies or not all(carries(reply.content, Masked) for reply in replies.values()):
        return []
    parts = [unpacked(reply.content, Masked).words for reply in replies.values()]
    first = next(iter(replies.values()))
    if {part.shape for part in parts} != {(len(parts[0]), len(summands_of(first.content)[0]))}:
        raise RunError("The sites' masked sums differ in shape. Do all run the same fedfault?")
    first.content = filled(first.content, total_of(parts))
    return list(replies)
