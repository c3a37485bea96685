"""What the chart renders, and a real server started as its Pod would be."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.deploy.monitoring import DASHBOARD, RULES
from tests.deploy.programs import (
    CHART,
    IRIS,
    attempt,
    free_ports,
    output,
    running,
    status_of,
    wait_for_ok,
    write_certificate,
)
from tests.servers import BATCHLINE, wait_until

pytestmark = pytest.mark.full
EVERYTHING = f"--values={Path(__file__).with_name('everything.yaml')}"
TEMPLATE = "helm", "template", "batchline", CHART, "--namespace=ml", "--set=image.repository=batchline"


def rendered(*flags):
    return {each["kind"]: each for each in yaml.safe_load_all(output(*TEMPLATE, *flags)) if each}


def local_command(container, root, mounts, ports):
    """The container's own, with its mounts under a folder and its ports moved to free ones on loopback."""
    words = []
    for word in container["args"]:
        flag, equals, value = word.rpartition("=")
        if value.startswith("/"):
            assert value.startswith(tuple(mounts)), f"nothing is mounted for {word}"
            value = f"{root}{value}"
        elif flag.endswith("-port"):
            value = ports[int(value)]
        words.append(f"{flag}{equals}{'127.0.0.1' if flag == '--host' else value}")
    return *BATCHLINE, *words


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("replicaCount=2", "replicaCount"),
        ("tls.secretName=a", "secretName"),
        ("service.httpPort=99999", "httpPort"),
        ("fallback=gpu", "fallback"),
        ("image.repository=", "repository"),
        ("models.volume.emptyDir.medium=Memory", "volume"),
        ("tls.secret=", "needs tls.secret"),
        ("monitoring.serviceMonitor.keyEntry=", "needs a key"),
        ("autoscaling.cpuPercent=0,autoscaling.queueMilliseconds=0", "autoscaling needs"),
        ("apiKey.secret=,tls.clientCaSecret=", "anyone outside the cluster"),
        ("kserve.enabled=true", "don't apply"),
    ],
)
def test_a_mistake_is_refused(setting, complaint):
    result = attempt(*TEMPLATE, EVERYTHING, f"--set={setting}")
    assert result.returncode == 1
    assert complaint in result.stderr


def test_it_needs_a_model():
    assert "nothing to serve" in attempt(*TEMPLATE).stderr
    assert "set models.volume" in attempt(*TEMPLATE, "--set=models.paths={/models/a}").stderr


def test_a_balancer_with_no_key_must_be_asked_for():
    balanced = "--set=models.paths={hf://a/b},service.type=LoadBalancer"
    assert "allowAnonymous" in attempt(*TEMPLATE, balanced).stderr
    assert "Deployment" in rendered(balanced, "--set=allowAnonymous=true")


def test_a_pod_needs_every_model_and_leaves_their_files_alone():
    pod = rendered(EVERYTHING)["Deployment"]["spec"]["template"]["spec"]
    assert "--exit-on-error" in pod["containers"][0]["args"]
    claim = {"claimName": "models", "readOnly": True}
    assert {"name": "models", "persistentVolumeClaim": claim} in pod["volumes"]


def test_the_deadlines_follow_the_values():
    spec = rendered(EVERYTHING, "--set=startupSeconds=7200,drainSeconds=300")["Deployment"]["spec"]
    pod = spec["template"]["spec"]
    probe = pod["containers"][0]["startupProbe"]
    assert spec["progressDeadlineSeconds"] > probe["periodSeconds"] * probe["failureThreshold"] >= 7200
    assert {"--grace-seconds=5", "--drain-seconds=300"} <= set(pod["containers"][0]["args"])
    assert pod["terminationGracePeriodSeconds"] > 5 + 300 + 2
    assert pod["enableServiceLinks"] is False
    assert "replicas" not in spec, "an upgrade would undo the autoscaler's work"


def test_the_rules_and_the_dashboard_arrive_unchanged():
    objects = rendered(EVERYTHING)
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load(RULES.read_text())
    assert objects["ConfigMap"]["data"]["batchline.json"] == DASHBOARD.read_text()


def test_a_policy_with_no_peers_admits_nobody():
    policy = rendered(EVERYTHING, "--set-json=networkPolicy.callers=[]")["NetworkPolicy"]
    assert [rule["ports"] for rule in policy["spec"]["ingress"]] == [[{"port": "metrics"}]]


def test_probes_and_scrapes_pass_with_keys_and_client_certificates_and_keys_rotate(tmp_path):
    objects = rendered(EVERYTHING, "--set=models.paths={/models}")
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    mounts = [mount["mountPath"] for mount in container["volumeMounts"] if "subPath" not in mount]
    for mount in mounts:
        Path(f"{tmp_path}{mount}").mkdir(parents=True)
    shutil.copy(IRIS, tmp_path / "models")
    write_certificate(tmp_path / "secrets/tls")
    shutil.copy(tmp_path / "secrets/tls/tls.crt", tmp_path / "secrets/client-ca/ca.crt")
    secret = tmp_path / "secrets/api-key"
    (secret / "keys").symlink_to("..data/keys")

    def publish(key):
        """As a kubelet does: a new folder, and one link swapped."""
        (secret / key).mkdir()
        (secret / key / "keys").write_text(key)
        (secret / "..next").symlink_to(key)
        (secret / "..next").replace(secret / "..data")

    ports = dict(zip([port["containerPort"] for port in container["ports"]], free_ports(3), strict=True))
    named = {port["name"]: ports[port["containerPort"]] for port in container["ports"]}
    [endpoint] = objects["ServiceMonitor"]["spec"]["endpoints"]

    def scrape(key, host="127.0.0.1"):
        headers = {"Authorization": f"Bearer {key}", "Host": host}
        return status_of(
            named[endpoint["port"]], "/metrics", tls=endpoint["scheme"] == "https", headers=headers
        )

    publish("old")
    with running(*local_command(container, tmp_path, mounts, ports)) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            get = container[probe]["httpGet"]
            wait_for_ok(server, named[get["port"]], get["path"], tls=get["scheme"] == "HTTPS")
        assert status_of(named["http"], "/v2/health/live", tls=True) is None
        assert endpoint["authorization"]["credentials"] == {"name": "keys", "key": "prometheus"}
        hosts = "batchline.ml.svc", "models.example.com", "elsewhere.example.com"
        assert [scrape("old", host) for host in hosts] == [200, 200, 403]
        assert (scrape("old"), scrape("new")) == (200, 401)
        publish("new")
        wait_until(lambda: (scrape("old"), scrape("new")) == (401, 200))


def test_the_serving_runtimes_command_serves_what_kserve_downloads(tmp_path):
    objects = rendered("--set=kserve.enabled=true")
    assert list(objects) == ["ServingRuntime"]
    [container] = objects["ServingRuntime"]["spec"]["containers"]
    container["args"] = [word.replace("{{.Name}}", "flowers") for word in container["args"]]
    (tmp_path / "mnt/models").mkdir(parents=True)
    shutil.copy(IRIS, tmp_path / "mnt/models/model.onnx")
    ports = dict(zip([8080, 8081, 8002], free_ports(3), strict=True))
    # The runtime can't turn off the variables that Services add.
    links = {f"BATCHLINE_{name}PORT": "tcp://10.0.0.7:80" for name in ("", "HTTP_", "GRPC_", "METRICS_")}
    with running(*local_command(container, tmp_path, ["/mnt/models"], ports), **links) as server:
        wait_for_ok(server, ports[8080], "/v2/health/ready")
        assert status_of(ports[8080], "/v2/models/flowers/ready") == 200
