"""The charts on a real Kubernetes. The applications know nothing of leases."""

import json
import re
import secrets

import prometheus
import pytest
from support import CHARTS, Namespace, run, until, values_file

CURL = "curlimages/curl:8.11.1"


@pytest.fixture
def namespaces():
    """Makes namespaces. What happened in them is shown if the test fails."""
    made = []

    def make(security="privileged"):
        space = Namespace(f"picket-test-{secrets.token_hex(3)}")
        run("kubectl", "create", "namespace", space.name)
        made.append(space)
        space.kubectl(
            "label", "ns", space.name, f"pod-security.kubernetes.io/enforce={security}"
        )
        return space

    yield make
    for space in made:
        print(space.diagnosis())
        for release in space.helm("list", "--short").split():
            space.helm("uninstall", release)
        run("kubectl", "delete", "namespace", space.name, "--wait=false")


def reports(space):
    """Each write that reached the example's server, in order, as (pod, fence)."""
    log = space.kubectl("logs", "demo-gate-0", "-c", "reports")
    return [
        (pod, int(fence))
        for pod, fence in re.findall(r"from (\S+) with fence (.*)", log)
    ]


def survive_a_frozen_leader(space):
    space.await_rollout("statefulset/demo-gate")
    old, old_fence = until("a report arrives", lambda: reports(space))[-1]

    def signal_all(name):
        # Each container has its own user, and the pod has its own pid namespace.
        for container in ("app", "picket"):
            space.shell(old, container, f"kill -{name} -1")

    signal_all("STOP")
    new, _ = until("another leads", lambda: [r for r in reports(space) if r[0] != old])[
        0
    ]
    signal_all("CONT")
    seen = len(reports(space))
    until("the thawed pod has had its chances", lambda: len(reports(space)) >= seen + 4)
    since_takeover = reports(space)[[pod for pod, _ in reports(space)].index(new) :]
    assert {pod for pod, _ in since_takeover} == {new}
    assert all(fence > old_fence for _, fence in since_takeover)

    # With no other pod left, the thawed one must come back by itself, under a new fence.
    space.kubectl(
        "annotate", "pod", new, "controller.kubernetes.io/pod-deletion-cost=-1"
    )
    space.kubectl(
        "scale", "deployment", "-l", "app.kubernetes.io/component=app", "--replicas=1"
    )
    until("the thawed pod leads again", lambda: reports(space)[-1][0] == old)
    fences = [fence for _, fence in reports(space)]
    assert fences == sorted(fences) and fences[-1] > since_takeover[0][1]


def install_counters(namespaces):
    """A sharded service, and its gate in another namespace."""
    space, storage = namespaces(), namespaces()
    values, ledger = values_file("counters.yaml"), values_file("ledger.yaml")
    url = f"http://ledger-gate.{storage.name}:7420"
    config = values["picket"]["config"]
    config["resources"]["ledger"]["url"] = url
    config["store"] = f"kubernetes://{space.name}"
    values["env"] = [{"name": "LEDGER", "value": url}]
    storage.install("ledger", ledger | {"picket": {"config": config}})
    space.install("counters", values)
    storage.await_rollout("statefulset/ledger-gate")
    space.await_rollout("deployment/counters")
    return space, storage, values


ADD = 'curl -sS --fail-with-body --max-time 60 --data "" "http://counters/cgi-bin/add?key=$key" 2>&1'
LOAD = f"""
for caller in 1 2 3; do
  while [ ! -e /tmp/stop ]; do for key in a b c d; do {ADD}; sleep 0.1; done; done &
done
wait
echo finished
exec sleep 600
"""


def test_upgrades_under_load_fail_no_request_and_an_unproven_one_stops(namespaces):
    space, storage, values = install_counters(namespaces)
    first_answer = f"key=warm; until {ADD}; do sleep 1; done >/dev/null"
    space.kubectl(
        "run",
        "load",
        f"--image={CURL}",
        "--command",
        "--",
        "sh",
        "-c",
        first_answer + LOAD,
    )
    space.kubectl("wait", "pod/load", "--for=condition=Ready", "--timeout=120s")

    def answers():
        return space.kubectl("logs", "load").splitlines()

    def names():
        return {pod["metadata"]["name"] for pod in space.pods()}

    until("the load runs", lambda: len(answers()) > 20)
    first = names()
    values["picket"]["config"]["leases"]["counters"]["budget"] = {"effects": 8}
    space.install("counters", values)
    space.await_rollout("deployment/counters")
    until("the old pods are gone", lambda: not names() & first)

    proven = names()
    values["picket"]["config"]["operations"]["add"]["requires"]["serialization"] = (
        "query.other"
    )
    space.install("counters", values)
    (stopped,) = until("a new pod is made", lambda: names() - proven)
    reason = re.compile(r"Message:.*unproven.*query\.other", re.DOTALL)
    until(
        "the reason shows",
        lambda: reason.search(space.kubectl("describe", "pod", stopped)),
    )
    served = len(answers())
    until("the old pods serve on", lambda: len(answers()) > served + 20)
    assert names() == proven | {stopped}

    space.shell("load", "load", "touch /tmp/stop")
    until("the load ends", lambda: answers()[-1] == "finished")
    added = answers()[:-1]
    assert set(added) == {"added"}
    stored = storage.shell("ledger-gate-0", "ledger", "cd /tmp/values; awk 1 ./key=?")
    assert sum(map(int, stored.split())) == len(added)


def test_prometheus_feeds_the_dashboard_and_alerts_while_nobody_holds(
    namespaces, tmp_path
):
    example = namespaces()
    example.install("demo", {})
    space, storage, _ = install_counters(namespaces)
    example.await_rollout("deployment/demo", "statefulset/demo-gate")
    assert "Succeeded" in example.helm("test", "demo")

    with prometheus.running(
        tmp_path, [example.name, space.name, storage.name]
    ) as query:
        until("all seven pods are scraped", lambda: len(query("up == 1")) == 7)
        until("every shard is held", lambda: query("sum(picket_shards_held) == 9"))
        firing = 'ALERTS{alertname="PicketNoHolder", alertstate="firing"}'
        assert not query(firing)
        example.kubectl("delete", "rolebinding", "demo-picket")

        dashboard = (CHARTS / "picket/files/dashboard.json").read_text()
        dashboard = re.sub(r"\$(namespace|service)", ".*", dashboard)
        for panel in json.loads(dashboard.replace("$__rate_interval", "1m"))["panels"]:
            for target in panel["targets"]:
                until(
                    f"{target['expr']} has data", lambda t=target: query(t["expr"]), 30
                )
        for name in set(re.findall(r"expr:.*?(picket_\w+)[\[{ ]", alert_rules())):
            assert query(name), f"an alert reads {name}, which no pod exports"

        (alert,) = until("the alert fires", lambda: query(firing))
        assert alert["metric"]["picket_proxy_service"] == "demo"
        example.install("demo", {})
        until("the alert clears", lambda: not query(firing))


def alert_rules():
    return (CHARTS / "picket/files/alerts.yaml").read_text()


@pytest.mark.parametrize("mode", ["intercept", "explicit", "exec"])
def test_a_frozen_leader_is_replaced_and_none_of_its_writes_lands(namespaces, mode):
    space = namespaces("privileged" if mode == "intercept" else "restricted")
    space.install(
        "demo", {"picket": {"mode": mode}, "podSpec": {"shareProcessNamespace": True}}
    )
    space.await_rollout("deployment/demo")
    survive_a_frozen_leader(space)


def test_one_annotation_fences_a_workload_from_another_chart(namespaces):
    space = namespaces()
    here = {"matchLabels": {"kubernetes.io/metadata.name": space.name}}
    space.install(space.name, {"namespaceSelector": here}, chart="picket-injector")
    space.install("demo", {"replicas": 0})
    space.install("access", {"workload": "None", "serviceAccount": {"name": "default"}})
    example = json.loads(space.kubectl("get", "deployment/demo", "-o", "json"))["spec"][
        "template"
    ]
    space.kubectl("delete", "deployment/demo")
    config = example["metadata"]["annotations"]["picket-proxy/config"]
    app = {
        key: example["spec"]["containers"][0][key]
        for key in ("name", "image", "command")
    }

    def pod(**spec):
        labels = {"app.kubernetes.io/component": "app"}
        metadata = {"labels": labels, "annotations": {"picket-proxy/inject": config}}
        return {"metadata": metadata, "spec": {"containers": [app], **spec}}

    def admit(template):
        manifest = {"apiVersion": "v1", "kind": "Pod", **template}
        manifest["metadata"]["name"] = "trial"
        try:
            return space.kubectl(
                "create",
                "--dry-run=server",
                "-oyaml",
                "-f-",
                stdin=json.dumps(manifest),
            )
        except AssertionError as refusal:
            return str(refusal)

    until("pods are injected", lambda: "picket-intercept" in admit(pod()))
    until("pods are checked", lambda: "the whole node" in admit(pod(hostNetwork=True)))
    assert "would not be intercepted" in admit(pod(securityContext={"runAsUser": 7410}))

    def with_hook(script):
        hook = {"postStart": {"exec": {"command": ["sh", "-c", script]}}}
        return admit(pod(containers=[app | {"lifecycle": hook}]))

    assert "hook must run" in with_hook("picket rejoin")
    assert "picket-intercept" in with_hook("picket rejoin --post-start")

    probe = {"tcpSocket": {"port": 80}, "initialDelaySeconds": 77}
    probed = admit(pod(containers=[app | {"livenessProbe": probe}]))
    assert "initialDelaySeconds: 77" in probed and "tcpSocket" not in probed

    template = pod(shareProcessNamespace=True, securityContext={"runAsUser": 1000})
    labels = template["metadata"]["labels"]
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "foreign", "labels": labels},
        "spec": {
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "template": template,
        },
    }
    space.kubectl("create", "-f-", stdin=json.dumps(deployment))
    space.await_rollout("deployment/foreign")
    survive_a_frozen_leader(space)


@pytest.mark.parametrize("mode", ["intercept", "exec"])
def test_a_job_writes_once_and_finishes(namespaces, mode):
    space = namespaces()
    space.install("demo", {"replicas": 0})
    space.await_rollout("statefulset/demo-gate")
    resource = {"url": "http://demo-gate:7420", "lease": "leader", "fence": "gate"}
    config = {
        "service": "demo",
        "leases": {"leader": {}},
        "resources": {"reports": resource},
    }
    report = "curl -sSf --data job http://demo-gate:7420/cgi-bin/report"
    values = {
        "workload": "CronJob",
        "schedule": "@yearly",
        "image": CURL,
        "command": ["sh", "-c", f"until {report}; do sleep 1; done"],
        "picket": {"mode": mode, "config": config},
    }
    space.install("nightly", values)
    space.kubectl("create", "job", "once", "--from=cronjob/nightly")
    space.kubectl("wait", "job/once", "--for=condition=Complete", "--timeout=120s")
    assert [pod for pod, _ in reports(space)] == ["job"]


def test_a_stateful_set_runs_and_the_sidecars_uid_is_refused_where_helm_cannot_see_it(
    namespaces,
):
    space = namespaces()
    space.install("demo", {"workload": "StatefulSet", "replicas": 1})
    space.await_rollout("statefulset/demo", "statefulset/demo-gate")
    assert until("a report arrives", lambda: reports(space))[0][0] == "demo-0"

    patch = {"spec": {"template": {"spec": {"securityContext": {"runAsUser": 7410}}}}}
    space.kubectl("patch", "statefulset/demo", "--patch", json.dumps(patch))
    until(
        "the hook fails",
        lambda: "FailedPostStartHook" in space.kubectl("get", "events"),
    )
    (pod,) = space.pods()
    assert not pod["status"]["containerStatuses"][0]["ready"]
