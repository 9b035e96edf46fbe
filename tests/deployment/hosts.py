"""A compose demo's services as processes on loopback, started by the containers' own commands."""

import re
import shlex
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

import fedfault
from fedfault.runtime.flower_processes import end_family, free_port, quiet_environment
from tests.helpers import ROOT, rows_of, write_manifest

ENTRYPOINT = yaml.safe_load(
    re.search(r"^ENTRYPOINT (.*)", (ROOT / "docker/Dockerfile").read_text(), re.M)[1]
)


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


class Hosts:
    def __init__(self, demo, folder):
        self.folder, self.kits, self.running = folder, folder / "kits", {}
        self.cloud, self.port, self.private_port = self.kits / "cloud", free_port(), free_port()
        self.services = yaml.safe_load((ROOT / "docker" / demo / "compose.yaml").read_text())[
            "services"
        ]
        self.file = folder / "federation.toml"
        loopback = f'"localhost"\nlisten = "127.0.0.1"\nport = {self.port}\n'
        text = (ROOT / "docker" / demo / "federation.toml").read_text()
        text = text.replace('"cloud"', f"{loopback}private_port = {self.private_port}")
        self.file.write_text(self.here(text))
        self.manifest = Path(re.search(r'manifest = "(.*)"', self.here(text))[1])
        self.names = [name for name in self.services if name not in ("provision", "submit")]

    def here(self, text):
        places = {"/demo": self.folder, "/federation.toml": self.file}
        return re.sub("|".join(places), lambda found: str(places[found[0]]), text)

    def command(self, service):
        words = self.services[service]["command"]
        words = shlex.split(words) if isinstance(words, str) else words
        return [*self.services[service].get("entrypoint", ENTRYPOINT), *map(self.here, words)]

    def start(self, name, command=None):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.running[name] = subprocess.Popen(
                command or self.command(name), env=quiet_environment(), stdout=log, stderr=log
            )
        return self.running[name]

    def healthy(self, name):
        test = self.services[name]["healthcheck"]["test"][1:]
        done = subprocess.run([*map(self.here, test)], env=quiet_environment(), capture_output=True)
        return not done.returncode

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def kill(self, name):
        """As a power cut would."""
        process = self.running.pop(name)
        if process.poll() is None:
            end_family(process.pid)
        process.wait()

    def program(self, name, program):
        """Of a host's own processes, the first with this name."""
        for child in psutil.Process(self.running[name].pid).children():
            with suppress(psutil.Error):
                if any(program in word for word in child.cmdline()):
                    return child
        return None

    def online(self):
        return {node.name for node in fedfault.status(self.cloud).nodes if node.online}

    def submit(self, name, strategy, *settings, **options):
        out = self.folder / name
        fedfault.submit(
            self.cloud, out, strategy=strategy, settings=settings, detach=True, **options
        )
        return out

    def simulated(self, name, strategy, *settings):
        rows = [row for row in rows_of(self.manifest) if row["site"] in self.names]
        manifest = write_manifest(self.folder / "all.csv", rows)
        return fedfault.train(
            manifest, self.folder / f"{name}-here", strategy=strategy, settings=settings
        )

    def __enter__(self):
        assert self.start("provision").wait() == 0, self.log("provision")
        for name in self.names:
            self.start(name)
        return self

    def __exit__(self, *error):
        for name in list(self.running):
            self.kill(name)
