"""What the charts render and refuse, with no cluster."""

import json
import re

import pytest
import yaml
from support import CHARTS, run

CONFIG = {"service": "reporter", "leases": {"leader": {}}}
WORKER = {"image": "worker:1", "picket": {"config": CONFIG}}


def render(values, *args, chart=CHARTS / "picket"):
    text = run(
        "helm", "template", "x", chart, "--values", "-", *args, stdin=json.dumps(values)
    )
    objects = filter(None, yaml.safe_load_all(text))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("replicas=-1", "replicas"),
        ("replica=2", "replica"),
        ("workload=DaemonSet", "workload"),
        ("workload=CronJob", "schedule"),
        ("image=", "image is required"),
        ("picket.mode=magic", "mode"),
        ("picket.mod=exec", "mod"),
        ("picket.uid=0", "uid"),
        ("picket.uid=1000", "picket.uid"),
        ("container.securityContext.runAsUser=7410", "picket.uid"),
        ("picket.linger=soon", "linger"),
        ("picket.container=nope", "picket.container"),
        ("picket.config.service=", "picket.config.service"),
        ("picket.config.store=sqlite:x.db", "picket.config.store"),
        ("picket.mode=exec", "command"),
        ("podSpec.hostNetwork=true", "hostNetwork"),
        ("container.livenessProbe.tcpSocket.port=80", "livenessProbe"),
        ("container.lifecycle.postStart.sleep.seconds=1", "postStart"),
        ("gate.resource=nope", "gate.resource"),
        ("gate.upstream=ledger", "upstream"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, named):
    with pytest.raises(AssertionError) as refusal:
        render(WORKER, "--set", setting)
    assert named in str(refusal.value).split("Error:", 1)[1]


@pytest.mark.parametrize(
    "chart", sorted(CHARTS.iterdir()), ids=lambda chart: chart.name
)
def test_a_chart_passes_lint_and_has_the_crates_version(chart):
    run("helm", "lint", chart)
    version = re.search(
        r'version = "(.*)"', (CHARTS.parent / "Cargo.toml").read_text()
    )[1]
    declared = yaml.safe_load((chart / "Chart.yaml").read_text())
    assert declared["version"] == declared["appVersion"] == version
    library = yaml.safe_load((CHARTS / "picket-lib/values.yaml").read_text())
    assert library["image"]["tag"] == version


def test_a_config_reaches_the_pod_unchanged_as_a_mapping_or_as_text():
    def carried(values, *args):
        pod = render(values, *args)["Deployment/x"]["spec"]["template"]
        return pod["metadata"]["annotations"]["picket-proxy/config"]

    config = CONFIG | {
        "member": "{{ .x }} $(y) 'z'",
        "store": {"fence_offset": 5_000_000_000},
    }
    assert yaml.safe_load(carried(WORKER | {"picket": {"config": config}})) == config
    file = CHARTS.parent / "config/accounts.yaml"
    assert (
        carried({"image": "a"}, "--set-file", f"picket.config={file}")
        == file.read_text()
    )


def test_only_a_kubernetes_store_gets_rights_and_only_to_leases():
    (rule,) = render(WORKER)["Role/x-picket"]["rules"]
    assert rule["resources"] == ["leases"]
    assert "Role/x-picket" not in render(
        WORKER, "--set", "picket.config.store=etcd://etcd:2379"
    )


def test_access_for_injected_pods_is_rbac_alone():
    objects = render({"workload": "None", "serviceAccount": {"name": "worker"}})
    assert set(objects) == {"Role/x-picket", "RoleBinding/x-picket"}


def test_the_monitoring_objects_select_the_pods_and_carry_the_files():
    wanted = (
        "alerts.create=true,dashboard.create=true,picket.metrics.podMonitor.create=true"
    )
    objects = render(WORKER, "--set", wanted)
    pod, monitor = (
        objects["Deployment/x"]["spec"]["template"],
        objects["PodMonitor/x"]["spec"],
    )
    assert (
        monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    )
    ports = [port["name"] for port in pod["spec"]["initContainers"][-1]["ports"]]
    assert monitor["podMetricsEndpoints"][0]["port"] in ports
    assert objects["PrometheusRule/x"]["spec"]["groups"][0]["rules"]
    assert json.loads(objects["ConfigMap/x-dashboard"]["data"]["picket.json"])["panels"]


def test_every_alert_has_a_line_in_the_runbook():
    runbook = (CHARTS.parent / "docs/metrics.md").read_text()
    rules = yaml.safe_load((CHARTS / "picket/files/alerts.yaml").read_text())["groups"][
        0
    ]["rules"]
    assert [
        rule["alert"] for rule in rules if f"`{rule['alert']}`" not in runbook
    ] == []


def test_the_manuals_use_of_the_library_renders(tmp_path):
    manual = (CHARTS.parent / "docs/kubernetes.md").read_text()
    for name, text in re.findall(r"```yaml\n# mine/(\S+)\n(.*?)```", manual, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "charts").mkdir()
    (tmp_path / "charts/picket-lib").symlink_to(CHARTS / "picket-lib")
    objects = render({"picket": {"config": CONFIG}}, chart=tmp_path)
    pod = objects["Deployment/worker"]["spec"]["template"]["spec"]
    assert pod["initContainers"][-1]["name"] == "picket"
    assert objects["RoleBinding/worker-picket"]["subjects"][0]["name"] == "worker"
