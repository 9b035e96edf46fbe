"""A node's own part in setting up: it makes its keys, and pins the roster."""

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedfault.deployment.approvals import approve, installed_bundle
from fedfault.deployment.kit import Kit
from fedfault.errors import InputError
from fedfault.storage import write_atomically
from fedfault.strategies.roster import Member, Roster
from fedfault.strategies.sealing import Keys


def make_keys(kit: Kit) -> Member:
    """Those that exist are kept. A new node also approves the fedfault that it has installed."""
    kit.require(cloud=False).make_state()
    if not kit.node_key.exists():
        approve(kit, installed_bundle())
        secret = ec.generate_private_key(ec.SECP384R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        write_atomically(kit.node_key, secret, private=True)
    public = serialization.load_ssh_private_key(kit.node_key.read_bytes(), None).public_key()
    assert kit.settings.role != "cloud"
    member = Member(
        name=kit.settings.name,
        role=kit.settings.role,
        node_key=public.public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        ).decode(),
        keys=Keys.kept_in(kit.keys).public(),
    )
    write_atomically(kit.public_keys, member.model_dump_json(indent=2))
    return member


def pin(kit: Kit, fingerprint: str) -> Roster:
    member, roster = make_keys(kit), Roster.read(kit.roster)
    if roster.fingerprint() != "".join(fingerprint.lower().split()):
        raise InputError(
            f"{kit.roster}: has another fingerprint. Copy the latest roster.json here, and ask "
            "the other sites which fingerprint they have."
        )
    if member not in roster.members:
        raise InputError(
            f"{kit.roster}: does not hold this node's keys. Send {kit.public_keys} to whoever "
            "runs `fedfault provision`, and copy the new roster.json here."
        )
    write_atomically(kit.pinned_roster, roster.model_dump_json(indent=2))
    return roster
