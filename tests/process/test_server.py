"""The HTTPS server on a snapshot: its protocol, its limits, and clients that misbehave."""

import asyncio
import json
import resource
import shutil
import signal
import socket
import ssl
import subprocess
from contextlib import ExitStack
from http.client import HTTPResponse
from itertools import chain

import pytest
import urllib3
from aiohttp import web

from tests.harness import objects as o
from tests.harness.berth import BERTH, Server, berth, generate_certs
from tests.harness.kubelet import project
from tests.harness.processes import until
from webhook.apiserver.api import Api
from webhook.server import transport

ROUTES = ["/mutate", "/filter", "/prioritize", "/bind", "/preempt"]
NODES = ["node-1", "node-2", "node-3"]
CLUSTER = "--objects=examples/cluster.yaml"


@pytest.fixture(scope="module")
def server(tmp_path_factory, certs):
    with Server(tmp_path_factory.mktemp("server"), certs, CLUSTER) as server:
        if hasattr(resource, "prlimit"):
            resource.prlimit(server.child.pid, resource.RLIMIT_DATA, (512 * 2**20,) * 2)
            resource.prlimit(server.child.pid, resource.RLIMIT_CPU, (60, 60))
        yield server
        assert server.alive and "crashed" not in server.output()


def connect(server, port):
    tls = ssl.create_default_context(cafile=server.certs / "ca.crt")
    plain = socket.create_connection(("127.0.0.1", port), timeout=30)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or the first request waits 40 ms for an ACK.
    return tls.wrap_socket(plain, server_hostname="localhost")


def test_the_reply_has_the_envelope_and_other_requests_pass(server):
    envelope = {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": "a-request", "allowed": True},
    }
    for change in (
        {"operation": "DELETE", "object": None},
        {"subResource": "status"},
        {"kind": {"group": "x", "kind": "Pod"}},
    ):
        review = o.review(o.worker())
        review["request"] |= change
        assert server.ask("/mutate", review) == envelope


def test_requests_are_counted_and_timed_by_route(server):
    before = server.metrics()
    server.ask("/mutate", o.review(o.worker()))
    server.post("/mutate", b"{")
    changed = {key: value - before[key] for key, value in server.metrics().items() if key in before}
    assert [changed["berth_requests_total", outcome, "mutate"] for outcome in ("patched", "bad_request")] == [1, 1]
    assert changed["berth_request_duration_seconds_bucket", "+Inf", "mutate"] == 2
    assert changed["berth_request_duration_seconds_count", "bind"] == 0
    assert ("berth_request_duration_seconds_bucket", "0.0005", "bind") in changed


def test_filter_answers_for_names_and_for_whole_nodes(server):
    by_name = server.filter(o.worker("asking", mode="Shared"), *NODES)
    whole = server.ask(
        "/filter",
        {"Pod": o.worker("asking", mode="Shared"), "NodeNames": None, "Nodes": {"items": [o.node(n) for n in NODES]}},
    )
    assert by_name["NodeNames"] == NODES[1:] and whole["Nodes"]["items"] == [o.node(n) for n in NODES[1:]]
    assert list(by_name["FailedNodes"]) == list(whole["FailedNodes"]) == ["node-1"]
    assert server.filter(o.pod("plain"), *NODES)["NodeNames"] == NODES


def test_with_a_snapshot_binds_live_in_memory(server):
    first, second = o.worker("first"), o.worker("second")
    assert [server.filter(pod, "node-4")["NodeNames"] for pod in (first, second)] == [["node-4"]] * 2
    assert server.bind(first, "node-4") == "" and "held" in server.bind(second, "node-4")


def test_preempt_keeps_only_nodes_that_the_victims_would_free(server):
    victims = {
        "node-1": {"Pods": [{"UID": "search/index-worker-0"}], "NumPDBViolations": 1},
        "node-3": {"Pods": [], "NumPDBViolations": 0},
    }
    in_vain = {"node-2": {"Pods": [{"UID": "bystander"}]}}
    assert server.ask("/preempt", {"Pod": o.worker(), "NodeNameToMetaVictims": victims | in_vain}) == {
        "NodeNameToMetaVictims": victims
    }
    whole = {"node-1": {"Pods": [{"metadata": {"uid": "search/index-worker-0"}}], "NumPDBViolations": 1}}
    assert server.ask("/preempt", {"Pod": o.worker(), "NodeNameToVictims": whole})["NodeNameToMetaVictims"] == {
        "node-1": victims["node-1"]
    }


@pytest.mark.parametrize("client", [None, "stranger", "server"])
def test_the_extender_takes_only_our_client_certificate(server, tmp_path, client):
    files = {"stranger": lambda: generate_certs(tmp_path) / "client", "server": lambda: server.certs / "tls"}
    stem = client and files[client]()
    own = {"cert_file": f"{stem}.crt", "key_file": f"{stem}.key"} if stem else {}
    pool = urllib3.PoolManager(ca_certs=str(server.certs / "ca.crt"), retries=False, **own)
    with pytest.raises(urllib3.exceptions.HTTPError):
        pool.request("POST", server.url("/bind"), body="{}")
    assert pool.request("POST", server.url("/mutate").replace("/mutate", "/bind"), body="{}").status == 404


def test_client_name_narrows_who_may_call(tmp_path, certs):
    with Server(tmp_path, certs, CLUSTER, "--client-name=another") as server:
        assert server.post("/bind", {}).status == 403


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"null",
        b"[]",
        b"{}",
        b'"\xff"',
        b"\xff\xfe{\0}\0",
        b"[" * 10**6,
        b'{"Pod": 1, "request": 1, "Node": 1}',
        b'{"request": {"uid": "a"}}',
    ],
    ids=lambda body: repr(body[:12]),
)
def test_a_bad_body_gets_a_400(server, route, body):
    assert server.post(route, body).status == 400


def test_an_update_of_two_full_objects_passes_and_a_larger_body_does_not(server):
    pod = o.worker(containers=[{**o.container(), "args": ["x" * 3 * 2**20]}])
    assert server.ask("/mutate", o.review(pod, pod))["response"]["allowed"]
    with connect(server, server.admission) as client:
        client.sendall(b"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999\r\n\r\n")
        assert b" 413 " in client.recv(999)
    with connect(server, server.admission) as client:
        client.sendall(
            b"POST /mutate HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
            + (b"100000\r\n" + b" " * 2**20 + b"\r\n") * 8
        )
        assert b" 413 " in client.recv(999)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_pods_past_a_limit_are_refused_cleanly(server):
    terms = {"nodeAffinity": {o.REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [o.is_in("a", "b")]}] * 20_000}}}
    many = {f"k{n}": "v" for n in range(20_000)}
    for pod, code in [
        (o.pod(mbps="1e999999999"), "invalid_bandwidth"),
        (o.pod(namespace="kube-system", annotations={o.K + "net_class_id": "9" * 200_000}), "invalid_class_id"),
        (o.pod(annotations={o.K + "cpu_enhancement": json.dumps(many)}), "invalid_enhancement"),
        (o.pod(annotations={o.K + "cpu_enhancement": "[" * 200_000}), "invalid_enhancement"),
        (o.pod(annotations={o.LEVEL: "a" * 200_000}), "unknown_level"),
        (o.application(*many), "too_many_claims"),
    ]:
        message = server.ask("/mutate", o.review(pod))["response"]["status"]["message"]
        assert message.startswith(code) and len(message) < 400
    record = json.dumps({"v": 1, "edits": [["add", "nodeRequired", None, "0", 0]] * 3000})
    assert server.ask("/mutate", o.review(o.worker(affinity=terms, annotations={o.APPLIED: record})))["response"][
        "allowed"
    ]
    assert server.ask("/mutate", o.review(o.worker(unknown=nested(900))))["response"]["allowed"]
    assert (
        server.post("/filter", {"Pod": o.pod(), "Nodes": {"items": [{**o.node("n"), "x": nested(900)}]}}).status == 400
    )


def test_an_alias_bomb_is_refused_within_a_cap_on_memory_and_time():
    bomb = "apiVersion: v1\nkind: A\na0: &a0 [x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)
    )
    done = berth(
        "mutate",
        "-",
        stdin=bomb.encode(),
        command=("sh", "-c", 'ulimit -d 300000; ulimit -t 10; exec "$@"', "sh", *BERTH),
    )
    assert done.returncode == 2 and "aliases expand" in done.stderr


def test_slow_and_idle_clients_starve_nobody_and_are_dropped(server):
    with ExitStack() as stack:
        idle, slow = (stack.enter_context(connect(server, server.admission)) for _ in range(2))
        mute = stack.enter_context(socket.create_connection(("127.0.0.1", server.admission), timeout=30))
        others = (stack.enter_context(connect(server, server.admission)) for _ in range(transport.MAX_IN_FLIGHT + 50))
        for client in chain([slow], others):  # Each sends as it connects, so that none is dropped as unused.
            client.sendall(b"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
        assert server.ask("/mutate", o.review(o.worker()))["response"]["patch"]
        assert b" 408 " in slow.recv(999)
        assert (idle.recv(1), mute.recv(1)) == (b"", b"")


def test_a_flood_is_partly_shed_and_the_probes_still_answer(server):
    body = json.dumps(o.review(o.worker())).encode()
    request = b"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    with ExitStack() as stack:
        clients = []
        for _ in range(transport.MAX_IN_FLIGHT + 200):
            clients.append(client := stack.enter_context(connect(server, server.admission)))
            client.sendall(request)  # Or, on a slow machine, the first are dropped as unused before the last connects.
            with HTTPResponse(client) as response:
                response.begin()
                response.read()
        server.signal(signal.SIGSTOP)  # So that all of them arrive at once.
        for client in clients:
            client.sendall(request)
        server.signal(signal.SIGCONT)
        assert server.probe("/readyz").status == 200
        assert {client.recv(9999).split()[1] for client in clients} == {b"200", b"429"}


async def test_past_the_limit_of_requests_in_flight_work_is_shed(aiohttp_client, monkeypatch):
    monkeypatch.setattr(transport, "MAX_IN_FLIGHT", 3)
    release = asyncio.Event()

    async def wait(_):
        await release.wait()
        return {}, "done"

    app = web.Application()
    app.add_routes(transport.json_routes({"wait": wait}, 100, lambda *_: None))
    client = await aiohttp_client(app)
    calls = asyncio.as_completed([client.post("/wait", data="{}") for _ in range(10)])
    shed = [await next(calls) for _ in range(7)]
    assert {(response.status, response.headers["Retry-After"]) for response in shed} == {(429, "1")}
    release.set()
    assert [(await call).status for call in calls] == [200] * 3


def test_logs_are_json_and_hold_no_contents_of_a_pod(server):
    server.ask("/mutate", o.review(o.pod("odd\nname", annotations={o.LEVEL: "s3cret"})))
    server.post("/mutate", o.review(o.pod(labels={"a": ["s3cret"]})))
    with connect(server, server.admission) as client:
        client.sendall(b"s3cret s3cret\r\n\r\n")
        assert b" 400 " in client.recv(999)
    lines = [json.loads(line) for line in server.output().splitlines()]
    assert any(line.get("name") == "odd\nname" and line["codes"] == ["unknown_level"] for line in lines)
    assert "s3cret" not in server.output() + server.probe("/metrics").data.decode()


def test_new_certificates_are_picked_up_and_a_mismatched_pair_is_ignored(tmp_path, certs):
    live, new = shutil.copytree(certs, tmp_path / "live"), generate_certs(tmp_path / "new")
    with Server(tmp_path, live, CLUSTER) as server:
        shutil.copy(new / "tls.crt", live)
        assert "not the key of tls.crt" in until(lambda: server.status()["conditions"])[0]
        assert ssl.get_server_certificate(("127.0.0.1", server.admission)) == (certs / "tls.crt").read_text()
        shutil.copytree(new, live, dirs_exist_ok=True)
        until(lambda: server.status()["state"] == "Ready")
        assert server.filter(o.pod(), "n")["NodeNames"] == ["n"]
        old = urllib3.PoolManager(
            ca_certs=str(new / "ca.crt"), cert_file=str(certs / "client.crt"), key_file=str(certs / "client.key")
        )
        with pytest.raises(urllib3.exceptions.HTTPError):
            old.request("POST", server.url("/bind"), body="{}", retries=False)


def test_a_configmaps_symlink_swap_reloads_the_chain(tmp_path, certs):
    project(tmp_path / "volume", {"config.yaml": b"{}"})
    with Server(tmp_path, certs, CLUSTER, f"--config={tmp_path}/volume/config.yaml") as server:
        project(tmp_path / "volume", {"config.yaml": b"qos: {rules: [{level: reclaimed_cores}]}"})
        until(lambda: "patch" in server.ask("/mutate", o.review(o.pod()))["response"])
        project(tmp_path / "volume", {"config.yaml": b""})
        assert "is empty" in until(lambda: server.status()["conditions"])[0]
        assert "patch" in server.ask("/mutate", o.review(o.pod()))["response"]


def test_costly_requests_stay_within_the_cap_on_memory_and_time(server):
    for items in ([1] * 3_000_000, [{}] * 1_500_000):
        assert (
            server.post("/mutate", json.dumps(o.review(o.pod(containers=items)), separators=(",", ":")).encode()).status
            == 400
        )
    deep = json.dumps(o.review(*(o.statefulset(o.worker(unknown="here")),) * 2)).replace(
        '"here"', "[" * 1010 + "]" * 1010
    )
    assert server.post("/mutate", deep.encode()).status in (200, 400)
    for slot, spec in (
        ("toleration", {"tolerations": [{"key": "x" * 3_000_000}]}),
        ("matchFields:1", {"containers": [{"name": "c"}] * 50_000}),
    ):
        record = json.dumps({"v": 1, "edits": [["add", slot, None, "0", 0]] * 3000})
        response = server.ask("/mutate", o.review(o.worker(annotations={o.APPLIED: record}, **spec)))["response"]
        assert any("cannot be read" in warning for warning in response["warnings"])


def test_observe_mode_shows_in_the_status_a_metric_and_the_log(tmp_path, certs):
    with Server(tmp_path, certs, CLUSTER, config={"placement": {"mode": "observe"}}) as server:
        assert "observe mode" in server.status()["notices"][0] and server.metrics()["berth_observing",] == 1
        assert "observe mode" in berth("status", CLUSTER, "--config", server.config).stdout
        for pod in (o.worker(), o.pod(annotations={o.LEVEL: "typo"})):
            server.ask("/mutate", o.review(pod))
        until(
            lambda: '"codes": ["unknown_level"]' in server.output() and '"stages": ["placement"' in server.output(),
            server.output,
        )


def test_a_replica_that_starts_on_an_empty_config_says_so(tmp_path, certs):
    with Server(tmp_path, certs, CLUSTER, config="\n") as server:
        until(lambda: "is empty" in " ".join(server.status()["conditions"]))
        assert server.metrics()["berth_config_valid",] == 0
        server.reconfigure({})
        until(lambda: server.metrics()["berth_config_valid",] == 1)


def test_an_error_that_a_library_logs_stays_an_error():
    code = "import logging, webhook.server.logs as l; l.configure_logs('info'); logging.getLogger('lib').error('bad')"
    assert json.loads(berth("-c", code, command=BERTH[:1]).stderr)["level"] == "error"


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
async def test_an_intermediate_ca_is_trusted_by_the_extender_and_in_a_kubeconfig(tmp_path):
    def issue(name, signer, *extensions):
        signing = ["-CA", f"{signer}.crt", "-CAkey", f"{signer}.key"] if signer else []
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-config", "/dev/null"]
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        added = [f"-addext={extension}" for extension in extensions]
        subprocess.run(
            ["openssl", "req", "-x509", *key, *files, *signing, *added], cwd=tmp_path, check=True, capture_output=True
        )

    issue("root", None, "basicConstraints=critical,CA:TRUE")
    issue("ca", "root", "basicConstraints=critical,CA:TRUE")
    issue("tls", "ca", "subjectAltName=IP:127.0.0.1")
    issue("client", "ca")
    user = {"client-certificate": "client.crt", "client-key": "client.key"}
    with Server(tmp_path, tmp_path, CLUSTER) as server:
        config = {
            "current-context": "x",
            "clusters": [{"name": "x", "cluster": {"server": server.url(), "certificate-authority": "ca.crt"}}],
            "users": [{"name": "x", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with Api(str(tmp_path / "kubeconfig")) as api:
            assert (await api.call("POST", "/filter", {"Pod": o.pod(), "NodeNames": NODES}))["NodeNames"] == NODES
