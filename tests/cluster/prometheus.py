"""A real Prometheus that finds pods by their annotations, and has the chart's alert rules."""

import contextlib
import json
import socket
import subprocess
import urllib.parse
import urllib.request

from support import CHARTS, until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def settings(api, namespaces):
    pod = "__meta_kubernetes_pod_"
    note = f"{pod}annotation_prometheus_io_"
    discovery = {
        "role": "pod",
        "api_server": f"http://{api}",
        "namespaces": {"names": namespaces},
    }
    relabel = [
        {"source_labels": [f"{note}scrape"], "regex": "true", "action": "keep"},
        {
            "source_labels": [f"{pod}label_picket_proxy_service"],
            "target_label": "picket_proxy_service",
        },
        {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
        {"source_labels": [f"{pod}name"], "target_label": "instance"},
        # Through the API server, since the pods of another cluster cannot be reached from here.
        {"target_label": "__address__", "replacement": api},
        {
            "source_labels": ["namespace", "instance", f"{note}port", f"{note}path"],
            "regex": "(.*);(.*);(.*);(.*)",
            "replacement": "/api/v1/namespaces/$1/pods/$2:$3/proxy$4",
            "target_label": "__metrics_path__",
        },
    ]
    job = {
        "job_name": "pods",
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": relabel,
    }
    return {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(CHARTS / "picket/files/alerts.yaml")],
        "scrape_configs": [job],
    }


@contextlib.contextmanager
def running(folder, namespaces):
    """Yields a function from a query to its series."""
    api_port, address = free_port(), f"127.0.0.1:{free_port()}"
    config = folder / "prometheus.yaml"
    config.write_text(json.dumps(settings(f"127.0.0.1:{api_port}", namespaces)))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data"]

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with urllib.request.urlopen(url) as answer:
            return json.load(answer)["data"]["result"]

    def answers():
        with contextlib.suppress(OSError):
            return query("up")

    with contextlib.ExitStack() as stack:
        for command in (
            ["kubectl", "proxy", f"--port={api_port}"],
            [
                "prometheus",
                *flags,
                f"--web.listen-address={address}",
                "--log.level=warn",
            ],
        ):
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        until("Prometheus scrapes", answers)
        yield query
