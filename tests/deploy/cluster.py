"""A real API server and its controllers, on loopback. With no kubelet, Pods are admitted and never run."""

import json
import secrets
from contextlib import ExitStack, contextmanager

from tests.deploy.programs import attempt, free_ports, output, running, wait_for_ok, write_certificate


class Cluster:
    def __init__(self, folder):
        self._variables = {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache")}

    def helm(self, *arguments):
        return output("helm", *arguments, **self._variables)

    def kubectl(self, *arguments, stdin=""):
        return output("kubectl", *arguments, stdin=stdin, **self._variables)

    def refusal(self, *arguments):
        return attempt("kubectl", *arguments, **self._variables).stderr

    def objects(self, kinds, namespace):
        return json.loads(self.kubectl("get", kinds, "--namespace", namespace, "--output=json"))["items"]

    def mark_ready(self, pod):
        """As a kubelet would, so that a rollout can go on. The Pod may be gone by now."""
        status = json.dumps({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
        target = "pod", pod["metadata"]["name"], "--namespace", pod["metadata"]["namespace"]
        complaint = self.refusal("patch", *target, "--subresource=status", "--patch", status)
        assert not complaint or "NotFound" in complaint

    def define(self, group, version, kind):
        """A stand-in for an operator's definition, which takes any fields."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            },
        }
        self.kubectl("create", "--filename=-", stdin=json.dumps(definition))
        self.kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")


@contextmanager
def started_cluster(folder):
    api_port, *etcd_ports = free_ports(3)
    store, peers = (f"http://127.0.0.1:{port}" for port in etcd_ports)
    write_certificate(folder)
    certificate, key, token = folder / "tls.crt", folder / "tls.key", secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    cluster = Cluster(folder)
    address = f"--server=https://127.0.0.1:{api_port}"
    cluster.kubectl("config", "set-cluster", "test", address, f"--certificate-authority={certificate}")
    cluster.kubectl("config", "set-credentials", "admin", f"--token={token}")
    cluster.kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
    cluster.kubectl("config", "use-context", "test")
    etcd = [
        *("etcd", f"--data-dir={folder}/etcd", f"--listen-peer-urls={peers}"),
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
    ]
    api_server = [
        *(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            f"--secure-port={api_port}",
        ),
        *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
        *(f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"),
        *("--service-cluster-ip-range=10.96.0.0/24", "--service-account-issuer=https://localhost"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
    ]
    controllers = [
        *("kube-controller-manager", f"--kubeconfig={folder}/kubeconfig", "--leader-elect=false"),
        *("--secure-port=0", "--controllers=deployment,replicaset,serviceaccount,disruption"),
    ]
    with ExitStack() as stack:
        stack.enter_context(running(*etcd))
        process = stack.enter_context(running(*api_server))
        wait_for_ok(process, api_port, "/readyz", tls=True, headers={"Authorization": f"Bearer {token}"})
        stack.enter_context(running(*controllers))
        yield cluster
