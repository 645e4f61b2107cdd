"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler. No kubelet: pods are bound, and never start."""

import itertools
import json
import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor

import orjson
import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.harness import objects
from tests.harness.berth import read_metrics
from tests.harness.processes import WORKER, Process, environment, free_port, until
from tests.harness.programs import program

_CLUSTER_SCOPED = {"Node", "Namespace", "CustomResourceDefinition", "CustomNodeResource", "PriorityClass"}
_CLUSTER_SCOPED |= {
    "MutatingWebhookConfiguration",
    "ClusterRole",
    "ClusterRoleBinding",
    "PersistentVolume",
    "StorageClass",
}
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def collection(obj):
    root = f"/api{'s' * ('/' in obj['apiVersion'])}/{obj['apiVersion']}"
    scope = "" if obj["kind"] in _CLUSTER_SCOPED else f"/namespaces/{obj['metadata'].get('namespace', 'default')}"
    return f"{root}{scope}/{obj['kind'].lower()}{'es' if obj['kind'].endswith('ss') else 's'}"


def address(obj):
    return f"{collection(obj)}/{obj['metadata']['name']}"


class ControlPlane:
    def __init__(self, directory, audit=False, api_flags=(), address=None):
        """`address` is for a real kubelet, and only in a network namespace that was made for it."""
        self._api_flags, self._has_kubelet = api_flags, bool(address)
        self.dir = directory
        self.url = f"https://{address}:443" if address else f"https://127.0.0.1:{free_port()}"
        self.ca = directory / "pki" / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
        self.warnings = []
        self._audit, self._processes, self._numbers, self._namespaces = audit, [], itertools.count(), set()
        self._pool = urllib3.PoolManager(maxsize=32, ca_certs=str(self.ca), retries=False, timeout=60)

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            process.kill()

    def run(self, name, *flags, env=None):
        process = Process([program(name), *flags], self.dir / f"{name}-{next(self._numbers)}.log", env)
        self._processes.append(process)
        return process

    def _start(self):
        folder, etcd = self.dir, f"http://127.0.0.1:{free_port()}"
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (folder / "accounts.key").write_bytes(key)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        rules = [{"level": "None", "userGroups": ["system:masters"]}, {"level": "Metadata"}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules}
        (folder / "audit.json").write_text(json.dumps(policy))
        audit = [f"--audit-policy-file={folder}/audit.json", f"--audit-log-path={folder}/audit.log"]
        self.run(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
            # etcd 3.4 cannot report progress on demand, which a watch that names no version waits for.
            "--experimental-watch-progress-notify-interval=2s",
        )
        self.api_server = self.run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--cert-dir={folder}/pki",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.url.rpartition(':')[2]}",
            "--endpoint-reconciler-type=none",
            f"--service-cluster-ip-range=127.{96 + WORKER}.0.0/16",  # So that a local process can be a Service.
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            *(() if self._has_kubelet else ["--disable-admission-plugins=TaintNodesByCondition"]),
            *(audit if self._audit else ()),
            *self._api_flags,
            # The tests give Go programs one thread. Beside other tests, that is too little CPU for a burst.
            env={"GOMAXPROCS": "4"} if os.environ.get("GOMAXPROCS") == "1" else None,
        )
        self.api_server.wait_for(self.is_ready, "the API server")
        self.controllers = self.run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            # With no kubelets, the first two would taint every node and evict its pods. The third writes to each.
            "--controllers=*"
            + ",-node-lifecycle-controller,-taint-eviction-controller,-ttl-controller" * (not self._has_kubelet),
            f"--service-account-private-key-file={folder}/accounts.key",
            f"--root-ca-file={self.ca}",
            "--resource-quota-sync-period=5s",  # A quota can count too much until then. The default is five minutes.
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        )
        self.controllers.wait_for(
            lambda: self.find("/api/v1/namespaces/default/serviceaccounts/default"), "the controllers"
        )

    def is_ready(self, query=""):
        try:
            return self.ca.exists() and self.open("GET", f"/readyz{query}").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def restart_api_server(self):
        self.api_server.kill()
        self.api_server.start()
        # The default roles are in etcd already. It checks them one by one, which is slow during a burst.
        query = "?exclude=poststarthook/rbac/bootstrap-roles"
        self.api_server.wait_for(lambda: self.is_ready(query), "the API server")

    def write_kubeconfig(self, name, user, server=None):
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": name}}],
            "current-context": "local",
        }
        path = self.dir / f"{name}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def scheduler(self, config=None, name="default-scheduler"):
        """Start a kube-scheduler with this configuration, less its leader election."""
        config = config or {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "profiles": [{"schedulerName": name}],
        }
        connection = {
            "qps": 200,
            "burst": 400,
            **config.get("clientConnection", {}),
            "kubeconfig": str(self.kubeconfig),
        }
        path = self.dir / f"scheduler-{next(self._numbers)}.json"
        path.write_text(
            json.dumps({**config, "clientConnection": connection, "leaderElection": {"leaderElect": False}})
        )
        return self.run("kube-scheduler", f"--config={path}", "--secure-port=0")

    def open(self, method, path, body=None, token=None, **settings):
        headers = {
            "Authorization": f"Bearer {token or self.token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        data = body if isinstance(body, bytes) else body and json.dumps(body)
        return self._pool.request(method, self.url + path, body=data, headers=headers, **settings)

    def call(self, method, path, body=None, token=None):
        response = self.open(method, path, body, token)
        self.warnings = response.headers.getlist("Warning")
        if response.status >= 300:
            raise Failure(response.status, response.data.decode())
        return orjson.loads(response.data)

    def find(self, path):
        try:
            return self.call("GET", path)
        except Failure as failure:
            if failure.status != 404:
                raise
            return None

    def items(self, path):
        listing = self.find(path) or {}
        return [
            {"apiVersion": listing["apiVersion"], "kind": listing["kind"][:-4], **i} for i in listing.get("items", [])
        ]

    def get(self, obj):
        return self.find(address(obj))

    def create(self, obj, dry_run=False):
        if obj["kind"] not in _CLUSTER_SCOPED:
            self.namespace(obj["metadata"].get("namespace", "default"))
        return self.call("POST", collection(obj) + "?dryRun=All" * dry_run, obj)

    def create_all(self, objects):
        for name in {obj["metadata"].get("namespace", "default") for obj in objects}:
            self.namespace(name)
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.create, objects))

    def patch(self, obj, change, subresource=""):
        return self.call("PATCH", address(obj) + subresource, change)

    def prompt_retry(self, obj):
        """Any change makes the scheduler, or the object's controller, try again without waiting out its backoff."""
        self.patch(obj, {"metadata": {"labels": {"retry": "now"}}})

    def delete(self, obj, grace=0):
        return self.call("DELETE", f"{address(obj)}?gracePeriodSeconds={grace}")

    def namespace(self, name):
        if name not in self._namespaces:
            if not self.find(f"/api/v1/namespaces/{name}"):
                self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
            self.open("POST", f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
            self._namespaces.add(name)

    def priority(self, value):
        """The pod spec field that gives this priority."""
        name = f"priority-{value}".replace("--", "-minus-")
        self.open("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": name}, "value": value})
        until(
            lambda: (
                self.open(
                    "POST",
                    "/api/v1/namespaces/kube-system/pods?dryRun=All",
                    objects.pod("probe", "kube-system", priorityClassName=name),
                ).status
                == 201
            )
        )
        return {"priorityClassName": name}

    def install_crd(self, crd):
        self.create(crd)
        spec = crd["spec"]
        until(lambda: self.find(f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"))

    def pods(self):
        return self.items("/api/v1/pods")

    def metrics(self, prefix):
        """The API server's metrics whose names start so. Parsing all of them is slow."""
        lines = self.open("GET", "/metrics").data.decode().splitlines(keepends=True)
        return read_metrics("".join(line for line in lines if line.startswith(prefix)))

    def token_for(self, namespace, account, **spec):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": spec})["status"]["token"]

    def kubeconfig_of(self, account, rules, namespace="default"):
        """For a new service account that has these rights in one namespace."""
        rbac, metadata = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}", {"name": account}
        self.open("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": metadata})
        self.open("POST", f"{rbac}/roles", {"metadata": metadata, "rules": rules})
        subjects = [{"kind": "ServiceAccount", "name": account, "namespace": namespace}]
        binding = {"metadata": metadata, "roleRef": {"kind": "Role", "name": account}, "subjects": subjects}
        self.open("POST", f"{rbac}/rolebindings", binding)
        return self.write_kubeconfig(account, {"token": self.token_for(namespace, account)})

    def tool(self, name, *arguments, stdin=None, check=True):
        """Run kubectl or helm against this plane."""
        home = str(self.dir / "home")
        env = environment(
            KUBECONFIG=str(self.kubeconfig), KUBECACHEDIR=home, HELM_CACHE_HOME=home, HELM_CONFIG_HOME=home
        )
        done = subprocess.run(
            [program(name), *map(str, arguments)], input=stdin, env=env, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout if check else done

    def reset(self):
        """Remove what a test may have left, apart from namespaces."""
        for process in self._processes[3:]:
            process.kill()
        del self._processes[3:]
        self.call("DELETE", WEBHOOKS)
        for crd in self.items(CRDS):  # One by one: deleting the collection would leave their objects in etcd.
            self.delete(crd)
        workloads = [f"/apis/apps/v1/{{}}{kind}s" for kind in ("statefulset", "deployment", "replicaset", "daemonset")]
        workloads += ["/apis/batch/v1/{}cronjobs", "/apis/batch/v1/{}jobs", "/apis/policy/v1/{}poddisruptionbudgets"]
        rest = ("resourcequotas", "pods", "events", "secrets", "persistentvolumeclaims", "persistentvolumes")

        def clear():
            found = False
            for pattern in (*workloads, *(f"/api/v1/{{}}{plural}" for plural in rest)):
                for name in {obj["metadata"].get("namespace") for obj in self.items(pattern.format(""))}:
                    # A controller may replace a pod once more, and finalizers keep volumes and PVCs for a while.
                    found = found or pattern.endswith(("pods", "persistentvolumeclaims", "persistentvolumes"))
                    self.call("DELETE", pattern.format(f"namespaces/{name}/" * bool(name)), {"gracePeriodSeconds": 0})
            return not found and not self.items(CRDS)

        until(clear, "the last test's objects to go")
        self.call("DELETE", "/api/v1/nodes")
        self.call("DELETE", "/apis/storage.k8s.io/v1/storageclasses")
        for name in ("berth-system", "default"):
            self.call("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{name}/leases")
