"""The one file that describes a federation."""

import re
from collections import Counter
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from fedfault.codec import Payload
from fedfault.signals.manifest import spelling_key

CLOUD, AUTHORITY = "cloud", "authority"  # folders beside the nodes' kits


def _matching(pattern: str, mend: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(mend)
        return text

    return AfterValidator(check)


def _address(text: str) -> str:
    with suppress(ValueError):
        return str(ip_address(text))
    if not re.fullmatch(r"[a-zA-Z0-9]([a-zA-Z0-9.-]{0,251}[a-zA-Z0-9])?", text):
        raise ValueError("give a host's name or IP address, with no scheme and no port")
    return text.lower()


# These go into folder names and service files, so they are kept plain.
Name = Annotated[
    str, _matching(r"\w([\w .-]{0,61}\w)?", "use letters, digits, spaces and . _ - only")
]
Folder = Annotated[
    str, _matching(r"/[\w./-]*", "give an absolute path of letters, digits and . _ -")
]
Port = Annotated[int, Field(ge=1, le=65535)]


class Cloud(Payload):
    address: Annotated[str, AfterValidator(_address)]  # as the sites reach it
    port: Port = 9092
    listen: Annotated[str, AfterValidator(lambda text: str(ip_address(text)))] = "0.0.0.0"
    private_port: Port = 9093  # the SuperLink's, on loopback

    @model_validator(mode="after")
    def _ports_differ(self) -> Self:
        if self.port == self.private_port:
            raise ValueError("port and private_port must differ")
        return self


class Anchor(Payload):
    name: Name
    manifest: str = ""  # on its own host


class Site(Anchor):
    manifest: Annotated[str, StringConstraints(min_length=1)]


class Blueprint(Payload):
    """docs/deployment.md describes the keys."""

    name: Name
    folder: Folder = "/srv/fedfault"  # where each host keeps its kit, for systemd
    image: str = "fedfault"
    cloud: Cloud
    sites: list[Site] = Field([], alias="site", max_length=1000)
    anchors: list[Anchor] = Field([], alias="anchor", max_length=1000)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [CLOUD, AUTHORITY, *(each.name for each in (*self.sites, *self.anchors))]
        name, count = Counter(map(folder_name, names)).most_common(1)[0]
        if count > 1:
            raise ValueError(f"the name '{name}' is taken. Give each site and anchor its own")
        return self


def folder_name(name: str) -> str:
    return spelling_key(name).replace(" ", "-")


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
