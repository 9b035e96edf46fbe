"""From a federation's file to a kit per host. It can be run again at any time."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

import tomli_w

from fedfault.clients.policy import Policy
from fedfault.deployment import certificates
from fedfault.deployment.blueprint import AUTHORITY, CLOUD, Anchor, Blueprint, folder_name
from fedfault.deployment.joining import make_keys, pin
from fedfault.deployment.kit import Kit, KitSettings
from fedfault.errors import InputError
from fedfault.settings import read_settings
from fedfault.storage import require_empty, sole_writer, write_atomically
from fedfault.strategies.roster import Member, Roster


@dataclass(frozen=True)
class Provision:
    folder: Path
    roster: Roster
    waiting: list[str]  # nodes whose public keys have not come back yet
    revoked: list[str]  # by this call


def provision(file: Path, out: Path, central_keys: bool) -> Provision:
    blueprint, cloud = read_settings(file, Blueprint), Kit(out / CLOUD)
    if not (out / AUTHORITY).is_dir():
        require_empty(out)
    before = Roster.read(cloud.roster) if cloud.roster.exists() else None
    if before and before.federation != blueprint.name:
        raise InputError(f"{out}: holds the federation {before.federation}. Choose another --out.")
    with sole_writer(out, "provision"):
        (out / AUTHORITY).mkdir(mode=0o700, exist_ok=True)
        authority = certificates.ensure_authority(out / AUTHORITY, blueprint.name)
        _write_cloud(cloud, blueprint, authority)
        kits = [
            *(_write_node(out, blueprint, each, "edge", authority) for each in blueprint.sites),
            *(_write_node(out, blueprint, each, "anchor", authority) for each in blueprint.anchors),
        ]
        for kit in kits:
            if central_keys and not kit.public_keys.exists():
                make_keys(kit)
        members = [_member(kit) for kit in kits if kit.public_keys.exists()]
        if len({each.node_key for each in members}) < len(members):
            raise InputError(f"{out}: two kits have the same keys. Let each node make its own.")
        roster = Roster(federation=blueprint.name, members=sorted(members, key=lambda m: m.name))
        for kit in [*kits, cloud]:
            write_atomically(kit.roster, roster.model_dump_json(indent=2))
            if central_keys and kit.node_key.exists():
                pin(kit, roster.fingerprint())
    return Provision(
        folder=out,
        roster=roster,
        waiting=[kit.settings.name for kit in kits if not kit.public_keys.exists()],
        revoked=[each.name for each in (before.members if before else ()) if each not in members],
    )


def _write_cloud(kit: Kit, blueprint: Blueprint, authority: bytes) -> None:
    _write_common(kit, blueprint, "cloud", CLOUD, authority)
    certificates.ensure_server(kit.path.parent / AUTHORITY, kit.path, blueprint.cloud.address)
    kit.fill("gateway.conf")
    kit.fill("compose.yaml", image=blueprint.image)
    kit.write_flower_config()


def _write_node(
    out: Path, blueprint: Blueprint, node: Anchor, role: Literal["edge", "anchor"], authority: bytes
) -> Kit:
    kit, manifest = Kit(out / folder_name(node.name)), PurePosixPath(node.manifest)
    _write_common(kit, blueprint, role, node.name, authority)
    kit.fill("node-config.toml", manifest=node.manifest)
    recordings = str(manifest.parent).replace("$", "$$") if manifest.is_absolute() else ""
    kit.fill("compose.yaml", image=blueprint.image, recordings=recordings)
    if not (kit.path / "policy.toml").exists():  # from then on it is the site's
        kit.fill("policy.toml", policy=Policy())
    return kit


def _write_common(
    kit: Kit,
    blueprint: Blueprint,
    role: Literal["cloud", "edge", "anchor"],
    name: str,
    authority: bytes,
) -> None:
    settings = KitSettings(federation=blueprint.name, role=role, name=name, cloud=blueprint.cloud)
    write_atomically(kit.path / "kit.toml", tomli_w.dumps(settings.model_dump()))
    write_atomically(kit.authority, authority)
    kit.fill("start").chmod(0o755)
    kit.fill("fedfault.service", folder=PurePosixPath(blueprint.folder, kit.path.name))


def _member(kit: Kit) -> Member:
    member = Member.read(kit.public_keys)
    if (member.name, member.role) != (kit.settings.name, kit.settings.role):
        raise InputError(
            f"{kit.public_keys}: is that of the {member.role} {member.name}. Put the one there "
            f"that `fedfault join` wrote at {kit.settings.name}."
        )
    return member
