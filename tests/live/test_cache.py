"""The live cache survives what API servers and networks do."""

import asyncio
import json

import pytest

from tests.harness import objects as o
from tests.harness.altered import altered
from tests.harness.berth import berth
from tests.harness.offline import affinity
from tests.harness.processes import until
from webhook.apiserver import credentials, kinds, watch
from webhook.apiserver.api import Api
from webhook.binding.pending import PendingPods
from webhook.cluster.cache import ClusterCache
from webhook.cluster.watching import CacheWatch
from webhook.config.model import Config
from webhook.domain.claims import lease_name

PROBE = o.worker("probe")


def is_held(server, node="node-0"):
    return node in server.filter(PROBE, node)["FailedNodes"]


def warnings_for(server, pod):
    return server.ask("/mutate", o.review(pod))["response"].get("warnings", [])


def test_until_synced_it_is_not_ready_and_the_filter_answers_error(rig):
    proxy = rig.proxy()
    proxy.refuse = lambda method, path: 503 if path == "/api/v1/pods" else None
    server = rig.launch(kubeconfig=proxy.kubeconfig)
    server.wait_for(lambda: "listening" in server.output(), "the ports")
    assert (server.probe("/healthz").status, server.probe("/readyz").status) == (200, 503)
    answer = server.filter(PROBE, "node-0")
    assert "not synced" in answer["Error"] and not answer.get("NodeNames")
    assert "not synced" in server.bind(PROBE, "node-0")
    assert "watch pods" in until(lambda: server.status()["conditions"])[0]
    proxy.refuse = lambda *_: None
    assert server.ready().filter(PROBE, "node-0")["NodeNames"] == ["node-0"]


def test_it_keeps_nothing_of_unrelated_pods_and_reads_huge_events(rig):
    server = rig.berth()
    rig.nodes(1)
    rig.plane.create_all([o.pod(f"other-{n}", nodeName="node-0") for n in range(5)])
    huge = o.worker(nodeName="node-0")
    huge["spec"]["containers"][0]["args"] = ["x" * 1_200_000]
    rig.plane.create(huge)
    until(lambda: is_held(server))
    assert server.metrics()["berth_cache_objects", "pods"] == 1


async def test_a_quiet_watch_is_paused_until_there_is_activity(rig, monkeypatch):
    monkeypatch.setattr(watch, "BATCH_SECONDS", 3600)
    cache = ClusterCache(Config())
    pending = cache.index(PendingPods)
    cache.mark_synced(kinds.LEASE)

    async def when(condition):
        await asyncio.to_thread(until, condition)

    async with Api(str(rig.plane.kubeconfig)) as api:
        pods = CacheWatch(api, cache, kinds.POD, "default")
        running = asyncio.create_task(pods.run())
        await when(lambda: pods.lists)
        rig.plane.create(o.pod("unrelated"))
        await when(lambda: pending.ordinary and not pods._response.connection.transport.is_reading())
        rig.plane.create(o.worker())
        cache.activity.note()
        await when(lambda: cache.pods)
        running.cancel()


def test_a_listing_of_several_pages_is_read_whole(rig):
    rig.nodes(450)
    assert rig.berth().metrics()["berth_cache_objects", "nodes"] == 450


def test_a_silent_watch_is_given_up(rig):
    proxy = rig.proxy()
    server = rig.berth(kubeconfig=proxy.kubeconfig, command=altered("impatient"))
    rig.nodes(1)
    proxy.silent = True
    rig.plane.create(o.worker(nodeName="node-0"))
    server.wait_for(
        lambda: any("watch failed" in line and '"Pod"' in line for line in server.output().splitlines()), "a timeout"
    )
    assert not is_held(server)
    proxy.silent = False
    until(lambda: is_held(server))


def test_after_a_restart_of_the_api_server_and_a_410_missed_deletions_are_seen(rig):
    plane, proxy = rig.plane, rig.proxy()
    rig.nodes(2)
    gone = plane.create(o.worker("gone", nodeName="node-0"))
    behind = rig.berth(
        kubeconfig=proxy.kubeconfig, command=altered("impatient"), config={"placement": {"route": "none"}}
    )
    direct = rig.berth(config={"placement": {"route": "none"}})
    assert is_held(behind) and is_held(direct)
    proxy.refuse = lambda *_: 503
    proxy.silent = True
    plane.delete(gone)
    plane.restart_api_server()  # Its history now starts after the deletion.
    plane.create(o.worker("new", nodeName="node-1"))
    listed = behind.metrics()["berth_relists_total",]
    proxy.refuse, proxy.silent = lambda *_: None, False
    for server in (behind, direct):
        until(lambda s=server: is_held(s, "node-1") and not is_held(s, "node-0"))
    assert behind.metrics()["berth_relists_total",] > listed


def revocable_token(plane, name):
    account = plane.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": o.meta(name, "default")})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]
    kind = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding"}
    plane.create({**kind, "metadata": {"name": name}, "roleRef": role, "subjects": subjects})
    return account, plane.token_for("default", name)


def test_a_replaced_token_file_is_read_again(rig):
    plane, file = rig.plane, rig.dir / "token"
    account, token = revocable_token(plane, "first")
    file.write_text(token)
    server = rig.berth(kubeconfig=plane.write_kubeconfig("rotating", {"tokenFile": str(file)}))
    file.write_text(revocable_token(plane, "second")[1])
    plane.delete(account)
    until(lambda: plane.open("GET", "/api/v1/nodes", token=token).status == 401, "the old token to be refused")
    rig.nodes(1)
    assert server.bind(plane.create(o.worker()), "node-0") == ""


async def test_inside_a_pod_it_uses_the_service_account_and_rereads_it_on_401(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    (tmp_path / "ca.crt").write_bytes(plane.ca.read_bytes())
    (tmp_path / "token").write_text("expired")
    async with Api(None) as api:
        (tmp_path / "token").write_text(plane.token + "\n")
        assert await api.find("/api/v1/namespaces/default")


def test_the_dataset_crd_may_come_later_and_go_again(rig):
    proxy = rig.proxy()
    server = rig.berth(kubeconfig=proxy.kubeconfig)
    assert "not found" in warnings_for(server, PROBE)[0]
    crd = o.crd("Dataset")
    rig.plane.install_crd(crd)
    rig.plane.create(o.dataset())
    proxy.refuse = lambda method, path: 500 if path.endswith("/datasets/data") else None  # Only the watch can know.
    until(lambda: (reply := server.ask("/mutate", o.review(PROBE))["response"])["allowed"] and "warnings" not in reply)
    proxy.refuse = lambda *_: None
    rig.plane.delete(crd)
    until(lambda: warnings_for(server, PROBE))
    assert server.probe("/readyz").status == 200


@pytest.mark.parametrize("name", ["data", "a-name-that-is-so-long-that-fluid-uses-the-uid-for-the-id"])
def test_a_dataset_that_the_watch_has_not_shown_is_fetched_once(rig, name):
    rig.plane.install_crd(o.crd("Dataset"))
    proxy = rig.proxy(delay=600)
    server = rig.berth(kubeconfig=proxy.kubeconfig)
    uid = rig.plane.create(o.dataset(name, mode="Shared"))["metadata"]["uid"]
    pod = o.pod(labels={o.DATASET: "default-data" if name == "data" else uid})
    assert warnings_for(server, pod) == []
    for _ in range(20):
        assert warnings_for(server, o.worker(dataset="absent"))
    assert 1 <= sum(path.endswith("/datasets/absent") for _, path in proxy.calls) < 10

    done = berth("mutate", "-", "-o", "json", "--kubeconfig", rig.plane.kubeconfig, stdin=json.dumps(pod).encode())
    assert json.loads(done.stdout)["metadata"]["labels"][o.PLACEMENT] == "Shared"
    assert affinity(json.loads(done.stdout))["nodeAffinity"]


@pytest.mark.parametrize("trouble", ["hold", "refuse"])
def test_a_look_up_that_fails_is_not_taken_for_an_absent_object(rig, trouble):
    proxy = rig.proxy()
    server = rig.berth(kubeconfig=proxy.kubeconfig)
    setattr(proxy, trouble, lambda method, path: "/namespaces/default/" in path and "leases" not in path and 500)
    refusal = server.ask("/mutate", o.review(o.worker(mode=None)))["response"]["status"]
    assert "lookup_failed" in refusal["message"]
    refusal = server.ask("/mutate", o.review(o.application("data", required=["data"])))["response"]["status"]
    assert "locality_unknown" in refusal["message"]


def test_a_node_with_the_longest_name_has_a_claim(rig):
    name = ".".join(["n" * 62] * 4)
    rig.plane.create({**o.node("x"), "metadata": {"name": name}})
    assert rig.berth().bind(rig.plane.create(o.worker()), name) == ""
    assert rig.plane.find(f"/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/{lease_name(name)}")
    assert rig.berth().metrics()["berth_claim_entries",] == 1
