"""The chart on a real API server, in namespaces that enforce the restricted profile."""

import json
from pathlib import Path

import pytest

from tests.deploy.cluster import started_cluster
from tests.deploy.programs import CHART
from tests.servers import wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(240)]
EVERYTHING = f"--values={Path(__file__).with_name('everything.yaml')}"
IMAGE = "--set=image.repository=batchline"
FROM_THE_HUB = "--set=models.paths={hf://Xenova/all-MiniLM-L6-v2}"
KINDS = "deploy,service,pdb,hpa,ingress,networkpolicy,servicemonitor,prometheusrule,configmap,servingruntime"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.define("monitoring.coreos.com", "v1", "ServiceMonitor")
        cluster.define("monitoring.coreos.com", "v1", "PrometheusRule")
        cluster.define("serving.kserve.io", "v1alpha1", "ServingRuntime")
        yield cluster


def restricted(cluster, namespace):
    cluster.kubectl("create", "namespace", namespace)
    cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    wait_until(lambda: cluster.objects("serviceaccount", namespace))
    flag = f"--namespace={namespace}"
    assert "violates PodSecurity" in cluster.refusal("run", "plain", "--image=batchline", flag)
    return flag


def test_it_installs_upgrades_and_rolls_back_and_its_pods_are_admitted(cluster):
    in_namespace = restricted(cluster, "releases")

    def kinds():
        return sorted(each["kind"] for each in cluster.objects(KINDS, "releases"))

    def pod_images():
        pods = cluster.objects("pod", "releases")
        for pod in pods:
            cluster.mark_ready(pod)
        return [pod["spec"]["containers"][0]["image"] for pod in pods]

    def deployed():
        return cluster.objects("deployment", "releases")[0]["spec"]

    cluster.helm("lint", "--strict", CHART, IMAGE, EVERYTHING)
    cluster.helm("install", "models", CHART, in_namespace, IMAGE, FROM_THE_HUB, "--set=image.tag=old")
    # Helm reports success even if every Pod is refused.
    wait_until(lambda: pod_images() == ["batchline:old"] * 2)
    wait_until(lambda: cluster.objects("pdb", "releases")[0]["status"]["expectedPods"] == 2)
    first, plain = deployed(), ["Deployment", "PodDisruptionBudget", "Service", "Service"]
    assert kinds() == plain

    cluster.helm("upgrade", "models", CHART, in_namespace, IMAGE, EVERYTHING, "--set=image.tag=new")
    assert deployed()["replicas"] == 2, "turning autoscaling on must not take replicas away"
    wait_until(lambda: set(pod_images()) == {"batchline:new"})
    added = "ConfigMap HorizontalPodAutoscaler Ingress Ingress NetworkPolicy PrometheusRule ServiceMonitor"
    assert kinds() == sorted(plain + added.split())

    cluster.helm("rollback", "models", "1", in_namespace)
    assert (deployed(), kinds()) == (first, plain)
    wait_until(lambda: pod_images() == ["batchline:old"] * 2)

    cluster.helm("uninstall", "models", in_namespace)
    assert kinds() == []


def test_the_serving_runtimes_container_is_admitted(cluster):
    in_namespace = restricted(cluster, "kserve")
    cluster.helm(
        "install", "runtime", CHART, in_namespace, IMAGE, "--set=kserve.enabled=true,apiKey.secret=keys"
    )
    [runtime] = cluster.objects(KINDS, "kserve")
    spec = {field: runtime["spec"][field] for field in ("containers", "volumes")}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "predictor"}, "spec": spec}
    cluster.kubectl("create", "--validate=strict", "--filename=-", in_namespace, stdin=json.dumps(pod))
    assert len(cluster.objects("pod", "kserve")) == 1
