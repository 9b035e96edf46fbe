"""The compose demo with a ring: its gateway, what its sites refuse, and hosts that die."""

import json
import os
import shutil
import socket
import ssl
import subprocess
from contextlib import suppress

import numpy as np
import psutil
import pytest
from flwr.cli.build import build_fab_from_files
from flwr.proto.control_pb2 import StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.message_pb2 import PushObjectRequest
from flwr.supercore.inflatable.inflatable_object import get_object_children_ids_from_object_content
from google.protobuf.message import DecodeError

import fedfault
from fedfault import RunError
from fedfault.deployment.approvals import Bundle
from fedfault.deployment.cloud_host import control_of
from fedfault.deployment.kit import Kit
from fedfault.runtime.flower_processes import quiet_environment
from fedfault.runtime.installed_app import pyproject
from tests.deployment.hosts import Hosts, until
from tests.helpers import command, weights_of

pytestmark = pytest.mark.deployment
SITES = {"plant-1", "plant-2", "plant-3"}

AGENT = """
import json, pathlib
from flwr.agentapp import AgentApp
app = AgentApp()

@app.main()
def main(agent, context):
    if context.node_id != 1:
        pathlib.Path(context.run_config["out"], "ran-at-a-site").touch()
        return
    def call(name, **arguments):
        asked = {"name": name, "call_id": name, "arguments": json.dumps(arguments)}
        return json.loads(agent.grid.call(asked)["output"])
    nodes = call("get_nodes")["nodes"]
    hellos = [{"dst_node_id": each["id"], "payload": "hello"} for each in nodes]
    sent = call("push_messages", messages=hellos)
    call("pull_messages", message_ids=[each["message_id"] for each in sent["results"]], timeout=60)
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with Hosts("ring", tmp_path_factory.mktemp("ring")) as hosts:
        hosts.start("submit")
        until(lambda: hosts.online() == SITES)
        yield hosts


def status_of(hosts, request):
    context = ssl.create_default_context(cafile=hosts.cloud / "ca.crt")
    with (
        socket.create_connection(("127.0.0.1", hosts.port)) as plain,
        context.wrap_socket(plain, server_hostname="localhost") as link,
    ):
        link.sendall(f"{request} HTTP/1.1\r\nHost: cloud\r\nContent-Length: 0\r\n\r\n".encode())
        return int(link.recv(64).split()[1])


@pytest.mark.parametrize(
    "request_line",
    [
        "POST /v1/control/list-runs",
        "POST /v1/control/start-run",
        "POST /v1/runtime/acquire-task",
        "POST /v1/fleet/register-node",
        "POST /v1/fleet/../control/list-runs",
        "POST /v1/fleet/%2e%2e/control/list-runs",
        "POST /v1/fleet/..%2fcontrol/list-runs",
        "POST /v1/fleet/%252e%252e/control/list-runs",
        "POST /v1/fleet/pull-messages/../../control/list-runs",
        "POST /v1/control/list-runs?/v1/fleet/pull-messages",
        "POST //v1/control/list-runs",
        "POST https://cloud/v1/control/list-runs",
        "GET /docs",
    ],
)
def test_the_gateway_refuses_all_but_the_fleet_api(hosts, request_line):
    assert status_of(hosts, request_line) == 403


def test_the_gateway_passes_the_fleet_api_which_asks_for_a_key(hosts):
    assert status_of(hosts, "POST /v1/fleet/pull-messages") in (401, 415)


def test_every_host_is_healthy_and_only_ever_talks_to_loopback(hosts):
    assert hosts.healthy("cloud") and hosts.healthy("plant-1")
    for name in hosts.names:
        head = psutil.Process(hosts.running[name].pid)
        links = [each for p in [head, *head.children(True)] for each in p.net_connections()]
        ends = {end.ip for each in links for end in (each.laddr, each.raddr) if end}
        assert ends == {"127.0.0.1"}


@pytest.mark.privacy
def test_what_the_policy_forbids_is_refused_with_the_reason(hosts, tmp_path):
    policy = hosts.kits / "plant-2/policy.toml"
    policy.write_text(policy.read_text().replace('"fedyogi", ', ""))
    cases = {
        "does not allow the strategy fedyogi": ("fedyogi",),
        "does not allow the plug-in flwr.serverapp.strategy:FedMedian": (
            "flwr.serverapp.strategy:FedMedian",
        ),
        "demands min_windows of at least 8, and not 2": ("exact", "min_windows=2"),
        "demands mask=sums, and not none": ("exact", "mask=none"),
    }
    outs = {why: hosts.submit(f"refused-{n}", *cases[why]) for n, why in enumerate(cases)}
    for why, out in outs.items():
        with pytest.raises(RunError, match=f"plant-2: its policy {why}"):
            fedfault.watch(hosts.cloud, out)
        assert f"its policy {why}" in {e.error for e in fedfault.ledger(hosts.kits / "plant-2")}


@pytest.mark.privacy
def test_an_agent_app_is_refused_even_if_its_bundle_is_approved(hosts, tmp_path):
    project = pyproject().replace(
        'serverapp = "fedfault.servers.app:app"', 'agentapp = "agent:app"'
    )
    project = project.replace('clientapp = "fedfault.clients.app:app"', "")
    project = project.replace('out = ""', f'out = "{tmp_path}"')
    files = {"pyproject.toml": project.encode(), "agent.py": AGENT.encode()}
    bundle = Bundle(build_fab_from_files(files)[0])
    (tmp_path / "agent.fab").write_bytes(bundle.content)
    fedfault.approve(hosts.kits / "plant-1", tmp_path / "agent.fab")
    request = StartRunRequest(
        fab=Fab(hash_str=bundle.hash, content=bundle.content), user_prompt="go"
    )
    control_of(Kit(hosts.cloud)).client.StartRun(request)
    for site in SITES:
        until(
            lambda site=site: (
                "it runs no AgentApp" in {e.error for e in fedfault.ledger(hosts.kits / site)}
            )
        )
    assert not (tmp_path / "ran-at-a-site").exists()


@pytest.mark.privacy
def test_a_bundle_runs_only_once_its_operator_has_approved_it(hosts, tmp_path):
    """By hand, with `flwr run`. Its code leaves a mark, and answers as fedfault does."""
    app = tmp_path / "app"
    app.mkdir()
    (app / "pyproject.toml").write_text(pyproject().replace("fedfault.clients.app", "marking"))
    mark = f"import os; open(f'{tmp_path}/ran-at-{{os.path.basename(os.getcwd())}}', 'w')"
    (app / "marking.py").write_text(
        f"{mark}\nfrom fedfault.clients import app as real\napp = real.app\n"
    )
    environment = quiet_environment() | {"FLWR_HOME": str(hosts.cloud / "flower")}

    def failure(out):
        config = f"out='{tmp_path / out}' sites=3"
        subprocess.run(["flwr", "run", app, "-c", config], env=environment, check=True)
        with pytest.raises(RunError) as error:
            fedfault.watch(hosts.cloud, tmp_path / out)
        return str(error.value)

    refusal, kept = failure("first"), hosts.kits / "plant-1/state/refused.fab"
    assert (
        f"plant-1: its operator has not approved the app bundle {Bundle.read(kept).hash}" in refusal
    )
    assert not list(tmp_path.glob("ran-at-*"))
    assert command("approve", hosts.kits / "plant-1", kept, input="n\n").returncode
    shown = command("approve", hosts.kits / "plant-1", kept, input="y\n").stdout
    assert Bundle.read(kept).hash in shown and "marking.py" in shown
    assert "plant-1" not in failure("second")
    assert [mark.name for mark in tmp_path.glob("ran-at-*")] == ["ran-at-plant-1"]


def test_the_demo_leaves_a_report_and_each_site_its_own(hosts):
    assert hosts.running["submit"].wait(300) == 0, hosts.log("submit")
    assert "Each has its own verdict" in (hosts.folder / "run/report.html").read_text()
    latest = hosts.kits / "plant-1/state/models/latest"
    until((latest / "report.html").exists)
    assert "plant-1" in (latest / "report.html").read_text()
    assert "plant-2" not in (latest / "report.html").read_text()


def test_a_broken_manifest_is_named(hosts):
    config = hosts.kits / "plant-3/node-config.toml"
    hosts.kill("plant-3")
    sound = config.read_text()
    config.write_text(sound.replace("history.csv", "absent.csv"))
    hosts.start("plant-3", [hosts.kits / "plant-3/start"])
    until(lambda: hosts.log("plant-3").count("is connected") > 1)
    done = command("submit", hosts.cloud, "--out", hosts.folder / "broken")
    config.write_text(sound)
    hosts.kill("plant-3")
    hosts.start("plant-3")
    assert (done.returncode, "plant-3: it cannot use its input" in done.stderr) == (1, True)
    assert "absent.csv: no such file" in hosts.log("plant-3") and "absent" not in done.stderr
    until(lambda: hosts.log("plant-3").count("is connected") > 2)


def test_scaffold_outlives_a_killed_site_and_a_killed_superlink(hosts):
    settings = ("model=mlp", "rounds=4")
    out = hosts.submit("killed", "scaffold", *settings, "quorum=1")

    def rounds_done():
        return {file.name: file.read_bytes() for file in out.glob("checkpoints/round-*")}

    until(rounds_done)
    hosts.kill("plant-2")
    hosts.start("plant-2")
    with pytest.raises(RunError, match="plant-2: it went offline"):
        fedfault.watch(hosts.cloud, out)
    first = rounds_done()
    hosts.submit("killed", None, resume=True)
    until(lambda: len(rounds_done()) > len(first))
    hosts.program("cloud", "flower-superlink").kill()
    second = rounds_done()
    assert len(second) < 4
    until(lambda: hosts.log("cloud").count("serves on") == 2)
    run = fedfault.submit(hosts.cloud, out, resume=True)
    assert rounds_done().items() >= first.items() | second.items()
    np.testing.assert_allclose(
        weights_of(run), weights_of(hosts.simulated("killed", "scaffold", *settings)), atol=1e-5
    )


@pytest.mark.privacy
def test_every_object_on_the_wire_is_in_a_ledger(hosts):
    """The gateway is made to keep what it is sent."""
    conf, wire = hosts.cloud / "gateway.conf", hosts.cloud / "state/gateway"
    keeping = conf.read_text().replace("proxy_request_buffering off", "client_body_in_file_only on")
    conf.write_text(("user root;\n" if os.geteuid() == 0 else "") + keeping)
    starts = hosts.log("cloud").count("serves on")
    hosts.program("cloud", "nginx").kill()
    until(lambda: hosts.log("cloud").count("serves on") > starts)
    before = {site: len(list(fedfault.ledger(hosts.kits / site))) for site in SITES}
    fedfault.submit(hosts.cloud, hosts.folder / "tapped")

    objects = {}
    for body in (file.read_bytes() for file in wire.iterdir()):
        request = PushObjectRequest()
        with suppress(DecodeError):
            request.ParseFromString(body)
        if request.object_content:
            objects[request.object_id] = request.object_content
    assert sum(len(file.read_bytes()) > 2000 for file in wire.iterdir()) <= len(objects)
    entries = [e for s in SITES for e in list(fedfault.ledger(hosts.kits / s))[before[s] :]]
    assert len(entries) == 3 * 6

    def below(key):
        children = get_object_children_ids_from_object_content(objects[key])
        return {key}.union(*map(below, children))

    listed = set().union(*(below(entry.hash) for entry in entries))
    envelopes = [objects[key] for key in objects.keys() - listed]  # Flower's own, around each reply
    assert len(envelopes) == len(entries)
    assert all(each.startswith(b"Message ") and len(each) < 400 for each in envelopes)
    for entry in entries:
        assert 0 <= sum(len(objects[key]) for key in below(entry.hash)) - entry.bytes < 400
    printed = command("ledger", hosts.kits / "plant-1", "--json").stdout.splitlines()
    assert json.loads(printed[-1])["purpose"] == "deliver"


def test_a_stranger_and_a_revoked_site_are_shut_out_and_a_late_site_is_named(hosts):
    stranger = hosts.folder / "stranger"
    shutil.copytree(hosts.kits / "plant-1", stranger, ignore=shutil.ignore_patterns("state"))
    fedfault.join(stranger)
    shutil.copy(stranger / "roster.json", stranger / "state")
    hosts.start("stranger", [stranger / "start"])

    keys = (hosts.kits / "plant-1/state/keys.json").read_bytes()
    hosts.file.write_text(hosts.file.read_text().replace('name = "plant-3"', 'name = "plant-4"'))
    done = fedfault.provision(hosts.file, hosts.kits, central_keys=True)
    assert done.revoked == ["plant-3"]
    assert (hosts.kits / "plant-1/state/keys.json").read_bytes() == keys
    for name in ("stranger", "plant-3"):
        until(lambda name=name: "Failed to activate" in hosts.log(name)[-600:])
    assert fedfault.status(stranger).problem and not hosts.healthy("plant-3")
    assert hosts.online() == {"plant-1", "plant-2"}

    with pytest.raises(RunError, match="Not connected after 1 s: plant-4"):
        hosts.submit("late", "exact", wait=1)
    out = hosts.submit("late", "exact", without=["plant-4"])
    assert [site.name for site in fedfault.watch(hosts.cloud, out).metrics.sites] == [
        "plant-1",
        "plant-2",
    ]
