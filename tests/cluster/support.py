"""Helm and kubectl, as the tests use them."""

import json
import os
import subprocess
import time
from pathlib import Path

import yaml

HERE = Path(__file__).parent
CHARTS = HERE.parent.parent / "charts"


def run(*command, stdin=None):
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout


def until(what, probe, seconds=120):
    """The first true value that `probe` returns."""
    end = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < end, f"timed out waiting until {what}"
        time.sleep(0.5)
    return value


def values_file(name):
    return yaml.safe_load((HERE / name).read_text())


class Namespace:
    def __init__(self, name):
        self.name = name

    def kubectl(self, *args, stdin=None):
        return run("kubectl", "--namespace", self.name, *args, stdin=stdin)

    def helm(self, *args, stdin=None):
        return run("helm", "--namespace", self.name, *args, stdin=stdin)

    def install(self, release, values, *args, chart="picket"):
        if image := os.environ.get("PICKET_TEST_IMAGE"):
            repository, tag = image.rsplit(":", 1)
            args += (
                "--set-string",
                f"picket.image.repository={repository},picket.image.tag={tag}",
            )
        command = (
            "upgrade",
            "--install",
            release,
            CHARTS / chart,
            "--values",
            "-",
            *args,
        )
        self.helm(*command, stdin=json.dumps(values))

    def await_rollout(self, *workloads):
        for workload in workloads:
            self.kubectl("rollout", "status", "--timeout=150s", workload)

    def pods(self, selector="app.kubernetes.io/component=app"):
        return json.loads(self.kubectl("get", "pods", "-l", selector, "-o", "json"))[
            "items"
        ]

    def shell(self, pod, container, script):
        return self.kubectl("exec", pod, "-c", container, "--", "sh", "-c", script)

    def diagnosis(self):
        text = self.kubectl("get", "pods,events,leases")
        for pod in self.kubectl("get", "pods", "-o", "name").split():
            logs = [
                "kubectl",
                "-n",
                self.name,
                "logs",
                "--all-containers",
                "--prefix",
                "--tail=15",
            ]
            text += subprocess.run(
                [*logs, pod], capture_output=True, text=True, check=False
            ).stdout
        return text
