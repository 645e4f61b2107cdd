"""A kubeconfig means to Berth what it means to kubectl, or Berth says why it cannot use it."""

import json
import os
import sys

import pytest
import yaml

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.processes import until
from tests.live.test_cache import revocable_token
from webhook.apiserver.credentials import Credentials


def kubeconfig(rig, name, user=None, cluster=None, context=None):
    server = {"server": rig.plane.url, "certificate-authority": str(rig.plane.ca)} | (cluster or {})
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": name, "user": user or {"token": rig.plane.token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name} | (context or {})}],
    }
    (path := rig.dir / name).write_text(yaml.safe_dump(config))
    return path


def test_of_several_files_the_first_context_is_used_and_named(rig):
    both = {"KUBECONFIG": f"{kubeconfig(rig, 'staging')}{os.pathsep}{kubeconfig(rig, 'prod')}"}
    assert f"Cluster: staging ({rig.plane.url})" in berth("audit", env=both).stdout
    assert json.loads(berth("status", "--context=prod", "-o", "json", env=both).stdout)["cluster"]["context"] == "prod"
    unknown = berth("status", "--context=typo", env=both)
    assert unknown.returncode == 2 and "typo" in unknown.stderr


def test_the_contexts_namespace_is_the_default(rig):
    rig.plane.create(o.worker(namespace="ml"))
    path = kubeconfig(rig, "ml", context={"namespace": "ml"})
    assert json.loads(rig.run("explain", "worker", "--kubeconfig", path, "-o", "json").stdout)["pod"] == "ml/worker"


def test_undo_does_not_contact_the_cluster(rig):
    proxy, mutated = rig.proxy(), berth("mutate", "examples/worker.yaml").stdout.encode()
    assert berth("mutate", "-", "--undo", "--kubeconfig", proxy.kubeconfig, stdin=mutated).returncode == 0
    assert not proxy.calls
    assert berth("mutate", "-", "--kubeconfig", proxy.kubeconfig, stdin=mutated).returncode == 0 and proxy.calls


def test_as_impersonates(rig):
    path = kubeconfig(rig, "as", {"token": rig.plane.token, "as": "nobody"})
    assert 'User "nobody" cannot list' in rig.run("audit", "--kubeconfig", path, status=2).stderr


def plugin(code, **more):
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-c", code],
            "interactiveMode": "Never",
            **more,
        }
    }


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"cluster": {"proxy-url": "socks5://127.0.0.1:1"}}, "a socks5 proxy is not supported"),
        ({"user": plugin("raise SystemExit('log in again')")}, "log in again"),
        ({"user": plugin("input()", interactiveMode="Always")}, "is interactive"),
        ({"user": plugin("print('{}')")}, "plug-in"),
    ],
)
def test_what_cannot_be_used_is_refused_clearly(rig, settings, said):
    assert said in rig.run("audit", "--kubeconfig", kubeconfig(rig, "odd", **settings), status=2).stderr


def test_a_plug_in_that_works_is_used(rig):
    answer = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": rig.plane.token},
    }
    rig.run("audit", "--kubeconfig", kubeconfig(rig, "exec", plugin(f"print({json.dumps(answer)!r})")))


@pytest.mark.parametrize(
    ("server", "exempt", "proxied"),
    [
        ("https://api.example.com", "", True),
        ("https://api.example.com", ".example.com", False),
        ("https://10.0.0.1", "10.0.0.0/8", False),
        ("https://127.0.0.1", "", False),
    ],
)
async def test_https_proxy_is_chosen_as_in_go(rig, monkeypatch, server, exempt, proxied):
    monkeypatch.setenv("https_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", exempt)
    access = await Credentials(str(kubeconfig(rig, "far", cluster={"server": server}))).load()  # No call is made.
    assert access.proxy == ("http://127.0.0.1:3128" if proxied else None)


def test_a_token_that_is_rotated_inside_the_kubeconfig_is_read_again(rig):
    plane = rig.plane
    account, token = revocable_token(plane, "inline-first")
    server = rig.berth(kubeconfig=kubeconfig(rig, "rotating", {"token": token}))
    kubeconfig(rig, "rotating", {"token": revocable_token(plane, "inline-second")[1]})
    plane.delete(account)
    until(lambda: plane.open("GET", "/api/v1/nodes", token=token).status == 401, "the old token to be refused")
    rig.nodes(1)
    assert server.bind(plane.create(o.worker()), "node-0") == ""
