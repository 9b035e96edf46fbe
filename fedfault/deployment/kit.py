"""A kit: the folder from which one host runs."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedfault.codec import Payload
from fedfault.deployment.blueprint import Cloud, with_port
from fedfault.errors import InputError
from fedfault.settings import SHIPPED, read_settings
from fedfault.storage import write_atomically


class KitSettings(Payload):
    format: Literal[1] = 1
    federation: str
    role: Literal["cloud", "edge", "anchor"]
    name: str
    cloud: Cloud


@dataclass(frozen=True)
class Kit:
    path: Path

    @cached_property
    def settings(self) -> KitSettings:
        if not (self.path / "kit.toml").is_file():
            raise InputError(
                f"{self.path}: not a kit, as it has no kit.toml. Give one host's folder of those "
                "that `fedfault provision` wrote."
            )
        return read_settings(self.path / "kit.toml", KitSettings)

    @property
    def is_cloud(self) -> bool:
        return self.settings.role == "cloud"

    def require(self, *, cloud: bool) -> Kit:
        if self.is_cloud != cloud:
            wanted = "the cloud's" if cloud else "a site's or an anchor's"
            raise InputError(f"{self.path}: is the kit of {self.settings.name}. Give {wanted}.")
        return self

    @property
    def gateway(self) -> str:
        return with_port(self.settings.cloud.address, self.settings.cloud.port)

    @property
    def authority(self) -> Path:
        return self.path / "ca.crt"

    @property
    def roster(self) -> Path:
        """As it was handed out. A node heeds only the one that it has pinned."""
        return self.path / "roster.json"

    @property
    def public_keys(self) -> Path:
        return self.path / "public.json"

    @property
    def state(self) -> Path:
        """All that the host makes itself. It never leaves that host."""
        return self.path / "state"

    @property
    def node_key(self) -> Path:
        return self.state / "node.key"

    @property
    def keys(self) -> Path:
        return self.state / "keys.json"

    @property
    def pinned_roster(self) -> Path:
        return self.state / "roster.json"

    def make_state(self) -> None:
        self.state.mkdir(mode=0o700, exist_ok=True)

    def fill(self, template: str, name: str = "", **values: object) -> Path:
        """Write a file from one of the templates in servers/ or clients/."""
        templates = Environment(
            loader=FileSystemLoader(SHIPPED / ("servers" if self.is_cloud else "clients")),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        # A JSON string is one in TOML and YAML too.
        templates.filters["quoted"] = lambda text: json.dumps(str(text), ensure_ascii=False)
        text = templates.get_template(f"{template}.j2").render(
            kit=self.settings, with_port=with_port, **values
        )
        write_atomically(self.path / (name or template), text)
        return self.path / (name or template)

    def write_flower_config(self) -> None:
        """For the `flwr` command on the cloud host. It needs the kit's present place."""
        self.fill("flower.toml", "flower/config.toml", authority=self.authority.absolute())
