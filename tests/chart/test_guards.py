"""The chart's admission policies, on the real API server with no webhook, give the answers that the Python guards do."""

import copy
import json
import random
import re

import pytest

from tests.harness import objects as o
from tests.harness.offline import cache_of
from tests.harness.plane import ControlPlane, address, collection
from tests.harness.processes import until
from tests.harness.site import render
from webhook.admission.chain import Chain
from webhook.admission.review import decide, read_review
from webhook.cluster.reader import ClusterReader

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
CODES = r"(level|oom_priority|class_id|placement|exclusive)_forbidden|unknown_policy|policy_required|not_a_worker"
LEVELS = ["reclaimed_cores", "shared_cores", "dedicated_cores", "system_cores"]
LABELLED = {"plain": None, "listed": None, "first": "one", "second": "Two_2", "misspelt": "three"}
NAMESPACES = [
    {"apiVersion": "v1", "kind": "Namespace", "metadata": o.meta(name, labels=policy and {"berth.dev/policy": policy})}
    for name, policy in LABELLED.items()
]
TOP = '{"oom_priority": "300"}'
ANNOTATIONS = [
    *((o.LEVEL, level) for level in LEVELS), ("example.com/tier", "batch"), ("example.com/tier", "infra"),
    (o.K + "memory_enhancement", TOP), (o.K + "cpu_enhancement", TOP), ("example.com/mem", TOP),
    (o.K + "memory_enhancement", '{"oom_priority": "30"}'), (o.K + "net_class_id", "7"), (o.K + "net_class_id", "8"),
]  # fmt: skip
LABELS = [
    {o.DATASET: "data"}, {o.DATASET: "data", o.PLACEMENT: "Shared"}, {o.DATASET: "data", o.PLACEMENT: "sHARED"},
    {o.DATASET: "data", o.PLACEMENT: "Exclusive"}, {o.PLACEMENT: "Exclusive"},
    {"berth.dev/inject": "false"}, {"berth.dev/inject": "true"},
]  # fmt: skip


def random_config(dice):
    def namespaces():
        return dice.choice([[], ["*"], ["listed"], ["listed", "first"]])

    def some(**choices):
        return {key: value for key, value in choices.items() if dice.random() < 0.5}

    def policy():
        placements = dice.sample(["Shared", "Exclusive"], dice.randrange(3))
        return some(levels=dice.sample(LEVELS, dice.randint(1, 3)), placements=placements)

    rules = [{"level": dice.choice(LEVELS)}, {"enhancements": {"memory": {"oom_priority": "300"}}}]
    return {
        "requirePolicy": dice.random() < 0.3,
        "policies": {"one": policy(), "Two_2": policy()},
        "placement": some(namespaces=["listed", "first"], observeNamespaces=["second"]),
        "qos": some(
            allowedNamespaces={level: namespaces() for level in dice.sample(LEVELS, 2)},
            classIdNamespaces=namespaces(),
            levelSelectors={"reclaimed_cores": {"example.com/tier": "batch"}, "system_cores": {"example.com/tier": "infra"}},
            enhancementAliases={"memory": ["example.com/mem"]},
            rules=[{"match": {"labels": {"berth.dev/inject": "true"}}, **dice.choice(rules)}],
        ),
    }  # fmt: skip


def with_traits(dice, pod):
    pod = copy.deepcopy(pod)
    for _ in range(dice.choice([0, 1, 1, 1, 2])):
        if dice.random() < 0.6:
            pod["metadata"].setdefault("annotations", {}).update([dice.choice(ANNOTATIONS)])
        else:
            pod["metadata"].setdefault("labels", {}).update(dice.choice(LABELS))
    return pod


def changed(dice, pod):
    pod = with_traits(dice, pod)
    if dice.random() < 0.3:
        pod["metadata"].get("annotations", {}).pop(o.LEVEL, None)
        pod["metadata"].get("labels", {}).pop(o.PLACEMENT, None)
    return pod


def codes(text):
    return {found[0] for found in re.finditer(CODES, text)}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With pods from before any guard, so that updates meet pods that break one already."""
    dice = random.Random(0)
    pods = [with_traits(dice, with_traits(dice, o.pod(f"old-{n}", dice.choice([*LABELLED])))) for n in range(150)]
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        plane.create_all(NAMESPACES)
        for name in LABELLED:
            plane.namespace(name)
        plane.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "berth"}, "value": 1})
        yield plane, plane.create_all(pods)


def disagreements(cluster, seed, alter=lambda text: text):
    """Also returns the codes that both sides gave."""
    (plane, stored), dice = cluster, random.Random(seed)
    config = random_config(dice)
    for path in (BINDINGS, POLICIES):
        plane.call("DELETE", path)
    for (kind, name), obj in render({"config": config}).items():
        if kind.startswith("ValidatingAdmissionPolicy") and re.search("tenants|policy", name):
            text = alter(json.dumps(obj)).replace("only for Berth's own pods", f"seed {seed}.")
            plane.call("POST", BINDINGS if kind.endswith("Binding") else POLICIES, json.loads(text))

    def ask(method, path, obj):
        response = plane.open(method, path + "?dryRun=All", obj)
        return "" if response.status < 300 else response.json()["message"]

    for name in LABELLED:
        probe = o.pod("probe", name, priorityClassName="berth")
        until(lambda probe=probe: f"seed {seed}." in ask("POST", collection(probe), probe))
    cache, found, agreed = cache_of(NAMESPACES, config), [], set()
    chain = Chain(cache.config)
    for _ in range(100):
        old = dice.choice(stored) if dice.random() < 0.4 else None
        pod = changed(dice, old) if old else with_traits(dice, o.pod("new", dice.choice([*LABELLED])))
        where = ("PUT", address(pod)) if old else ("POST", collection(pod))
        verdict = decide(chain, read_review(o.review(pod, old))[1], ClusterReader(cache))
        ours, theirs = codes(verdict.message) if verdict.refusals else set(), codes(said := ask(*where, pod))
        assert theirs or not said, said
        if old and config["requirePolicy"] and not LABELLED[pod["metadata"]["namespace"]]:
            theirs -= {
                "policy_required"
            }  # Berth is not called there, so only the chart has a rule for workers' updates.
            ours = ours if theirs or not said else set()
        if ours:
            agreed |= ours & theirs
            is_right = bool(theirs) and (theirs <= ours or gets_a_default(pod, theirs))
        elif verdict.refusals:  # For a value that is invalid, which is no guard's concern.
            is_right = True
        else:  # Without Berth's edit the pod may break a rule, but not with it.
            with_edits = codes(ask(*where, verdict.result)) - ({"policy_required"} if old else set())
            is_right = not with_edits and (not theirs or gets_a_default(pod, theirs))
        found += [(config, old and old["metadata"], pod["metadata"], verdict.message, said)] * (not is_right)
    return found, agreed


def gets_a_default(pod, refused_for):
    """Whether the API server refused only the level of a pod that states none."""
    return refused_for == {"level_forbidden"} and o.LEVEL not in pod["metadata"].get("annotations", {})


def test_they_agree_on_generated_configs_pods_and_updates(cluster):
    seen = set()
    for seed in range(12):
        found, agreed = disagreements(cluster, seed)
        assert not found, f"seed {seed}: {found[0]}"
        seen |= agreed
    assert len(seen) == 8, seen


def test_it_notices_a_chart_that_differs(cluster):
    assert any(
        disagreements(cluster, seed, lambda text: text.replace(".lowerAscii()", ""))[0] for seed in range(100, 110)
    )
