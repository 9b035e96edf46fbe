"""What runtime/internals.py assumes of Flower, against a real SuperLink and SuperNode."""

import time
from contextlib import ExitStack

import pytest
from flwr.app import Error, Message
from flwr.supercore.fab import Fab
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supernode.nodestate import NodeStateFactory

import fedfault
from fedfault.deployment.approvals import installed_bundle
from fedfault.deployment.cloud_host import control_of
from fedfault.deployment.kit import Kit
from fedfault.runtime import internals
from fedfault.runtime.flower_processes import FlowerHost, free_port, listens
from fedfault.runtime.installed_app import config_of
from fedfault.strategies.roster import Roster
from tests.deployment.hosts import until

pytestmark = pytest.mark.engines


def test_a_supernode_keeps_no_bundle_under_another_hash():
    with pytest.raises(ValueError, match="hash mismatch"):
        NodeStateFactory(ObjectStoreFactory()).state().store_fab(Fab("0" * 64, b"other", {}))


def test_registering_running_answering_and_signing_off(tmp_path):
    port, local = free_port(), free_port()
    (tmp_path / "f.toml").write_text(
        f'name = "x"\n[cloud]\naddress = "localhost"\nprivate_port = {port}\n'
        '[[site]]\nname = "a"\nmanifest = "m.csv"'
    )
    fedfault.provision(tmp_path / "f.toml", tmp_path / "kits", central_keys=True)
    cloud, site = Kit(tmp_path / "kits/cloud"), Kit(tmp_path / "kits/a")
    host, control = FlowerHost(tmp_path / "home", port, {}), control_of(cloud)
    (tmp_path / "secret").write_bytes(b"s" * 32)
    link = f"""flower-superlink --host 127.0.0.1 --port {port} --enable-supernode-auth
        --ssl-ca-certfile {cloud.authority} --ssl-certfile {cloud.path}/server.crt
        --ssl-keyfile {cloud.path}/server.key"""
    node = f"""flower-supernode --superlink localhost:{port} --root-certificates {site.authority}
        --auth-supernode-private-key {site.node_key} --port {local} --isolation process
        --superexec-auth-secret-file {tmp_path}/secret"""
    with ExitStack() as running:
        running.enter_context(host.program(*link.split()))
        until(lambda: listens(port))
        control.register_only({Roster.read(cloud.roster).members[0].node_key: "a"})
        assert control.online() == {"a": False}
        supernode = running.enter_context(host.program(*node.split()))
        connected = until(lambda: internals.CONNECTED.search(host.log("flower-supernode")))
        assert control.online() == {"a": True}

        config = config_of(tmp_path / "run", "exact", [], None, False, None)
        run = control.start(installed_bundle().content, config)
        with pytest.raises(internals.Unreachable):
            internals.Tasks(local, b"another secret").next()
        task = until(internals.Tasks(local, b"s" * 32).next)
        assert (task.bundle, task.agent) == (installed_bundle().hash, False)
        task.answer(lambda message, *_: Message(Error(102, "it will not"), reply_to=message))
        [ended] = until(lambda: [each for each in control.runs() if each.ended])
        assert ended == internals.Submitted(
            run, config["out"], "failed", "The run stopped at a: it will not."
        )

        supernode.kill()
        time.sleep(0.5)
        assert control.online() == {"a": True}
        internals.sign_off(f"localhost:{port}", site.authority, site.node_key, int(connected[1]))
        assert control.online() == {"a": False}
        control.register_only({})
        assert control.online() == {}
