"""A Grid whose nodes are calls to the ClientApp in this process."""

from collections.abc import Iterable, Mapping
from uuid import uuid4

from flwr.app import Context, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.supercore.task_identity import TaskIdentity

from fedfault import progress
from fedfault.servers.federation import BareGrid
from fedfault.turns import in_turns

_RUN_ID = 1
_TRAINING = ("train", "evaluate")  # to evaluate, a site also trains a network alone


class InProcessGrid(BareGrid):
    def __init__(
        self, app: ClientApp, node_configs: Iterable[UserConfig], side_by_side: bool = False
    ) -> None:
        self._app, self._side_by_side = app, side_by_side
        self._configs: Mapping[int, UserConfig] = dict(enumerate(node_configs, 100))
        self._pending: dict[str, Message] = {}
        # A Message takes its sender from these, which Flower's own runtimes set.
        TaskIdentity.run_id, TaskIdentity.task_id = _RUN_ID, 1
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    @staticmethod
    def server_context(run_config: UserConfig) -> Context:
        return Context(_RUN_ID, SUPERLINK_NODE_ID, {}, RecordDict(), run_config)

    def get_node_ids(self) -> list[int]:
        return list(self._configs)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {uuid4().hex: message for message in messages}
        for key, message in pushed.items():
            message.metadata.__dict__["_message_id"] = key
        self._pending |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        messages = [self._pending.pop(key) for key in message_ids if key in self._pending]
        if self._side_by_side and all(m.metadata.message_type in _TRAINING for m in messages):
            return in_turns(self.deliver, messages, "  sites")
        return [self.deliver(message) for message in progress.track(messages, "  sites")]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def deliver(self, message: Message) -> Message:
        """Each message gets a new Context, since a SuperNode may lose its state at any time."""
        node = message.metadata.dst_node_id
        return self._app(message, Context(_RUN_ID, node, self._configs[node], RecordDict(), {}))
