"""Kits, keys and rosters. These need no running host."""

import json
import os
import shutil
import subprocess
import tomllib

import pytest
from flwr.app import Message

import fedfault
from fedfault import InputError
from fedfault.deployment.approvals import installed_bundle
from fedfault.runtime.installed_app import RUN_CONFIG
from fedfault.strategies.payloads import Briefing, adding, unpacked
from fedfault.strategies.sealing import Keys
from tests.helpers import ROOT, WiretappedGrid, command, run_config

HEAD = 'name = "pumps"\n[cloud]\naddress = "cloud.example.org"\n'


def described(folder, *names, manifest="/data/it's $HOME/manifest.csv"):
    sites = "".join(f'[[site]]\nname = "{name}"\nmanifest = "{manifest}"\n' for name in names)
    (folder / "federation.toml").write_text(HEAD + sites + '[[anchor]]\nname = "hub"\n')
    return folder / "federation.toml"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_site_makes_its_own_keys_and_pins_the_roster(tmp_path):
    file, kits, far = (
        described(tmp_path, "North Mill", "south"),
        tmp_path / "kits",
        tmp_path / "far",
    )
    assert fedfault.provision(file, kits).waiting == ["North Mill", "south", "hub"]
    shutil.copytree(kits / "north-mill", far)
    assert "pinned no roster" in command("serve", far).stderr
    assert "public.json" in command("join", far).stdout
    for secret in (far / "state/node.key", far / "state/keys.json", kits / "cloud/server.key"):
        assert secret.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InputError, match="does not hold this node's keys"):
        fedfault.join(far, roster=fedfault.provision(file, kits).roster.fingerprint())

    shutil.copy(far / "public.json", kits / "north-mill")
    done = fedfault.provision(file, kits)
    assert not list(kits.glob("*/state")) and done.waiting == ["south", "hub"]
    shutil.copy(kits / "north-mill/roster.json", far)
    with pytest.raises(InputError, match="another fingerprint"):
        fedfault.join(far, roster="0" * 64)
    assert command("join", far, "--roster", done.roster.fingerprint()).returncode == 0
    shown = command("status", far, "--json")
    assert (shown.returncode, json.loads(shown.stdout)["roster"]) == (1, done.roster.fingerprint())


def test_adding_and_revoking_leaves_the_others_keys_and_policies(tmp_path):
    kits = tmp_path / "kits"
    fedfault.provision(described(tmp_path, "a", "b"), kits, central_keys=True)
    (kits / "a/policy.toml").write_text("min_group = 5")
    before = contents(kits)
    done = fedfault.provision(described(tmp_path, "a", "c"), kits, central_keys=True)
    assert ([each.name for each in done.roster.members], done.revoked) == (["a", "c", "hub"], ["b"])
    assert {file.name for file in before if file.read_bytes() != before[file]} == {"roster.json"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name = "x"', "the key 'cloud' is missing"),
        (HEAD.replace("cloud.example.org", "https://cloud:9092"), "no scheme and no port"),
        (HEAD + '[[site]]\nname = "../etc"\nmanifest = "m"', "use letters, digits"),
        (HEAD + '[[site]]\nname = "a"\nmanifets = "m"', "Did you mean 'manifest'"),
        (HEAD + '[[anchor]]\nname = "A b"\n[[anchor]]\nname = "a-B"', "'a-b' is taken"),
        (HEAD + '[[anchor]]\nname = "Cloud"', "'cloud' is taken"),
    ],
)
def test_a_faulty_file_is_named_and_nothing_is_written(tmp_path, text, message):
    (tmp_path / "f.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        fedfault.provision(tmp_path / "f.toml", tmp_path / "kits")
    assert not (tmp_path / "kits").exists()


@pytest.mark.privacy
def test_a_site_masks_with_no_key_but_its_rosters(plants, tmp_path, monkeypatch):
    names, kits = ("plant-1", "plant-2", "plant-3"), tmp_path / "kits"
    fedfault.provision(
        described(tmp_path, *names, manifest=plants.history), kits, central_keys=True
    )
    configs = [tomllib.loads((kits / name / "node-config.toml").read_text()) for name in names]
    nodes = [
        {k: v if k == "site" else str(kits / c["site"] / v) for k, v in c.items()} for c in configs
    ]
    grid = WiretappedGrid(nodes).federate(run_config(tmp_path / "run"))
    asked = grid.messages[3].content
    briefing = unpacked(asked, Briefing)
    circle = briefing.terms.circle | {name: Keys.new().public() for name in names[1:]}
    forged = {"run_id": "another", "terms": briefing.terms.model_copy(update={"circle": circle})}
    reply = grid.deliver(
        Message(adding(asked, briefing.model_copy(update=forged)), 100, "query.census")
    )
    assert "plant-2 are not in the roster that it has pinned" in reply.error.reason


def test_the_bundle_has_no_code_and_the_same_keys_as_the_checkout():
    app = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    assert app["config"] == RUN_CONFIG
    assert installed_bundle().files == ["pyproject.toml", ".info/CONTENT"]


@pytest.mark.deployment
@pytest.mark.skipif(not (shutil.which("docker-compose") or os.getenv("CI")), reason="needs it")
def test_every_compose_file_is_valid(tmp_path):
    fedfault.provision(described(tmp_path, "a"), tmp_path / "kits")
    files = [*ROOT.glob("docker/*/compose.yaml"), *tmp_path.glob("kits/*/compose.yaml")]
    assert len(files) == 5
    for file in files:
        checked = ["docker-compose", "-f", file, "config", "--format", "json"]
        done = subprocess.run(checked, capture_output=True, check=True)
        assert not done.stderr
        for service in json.loads(done.stdout)["services"].values():
            assert service["command"][0] != "serve" or (
                service["restart"] and service["healthcheck"]["test"]
            )
