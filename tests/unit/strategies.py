"""Generated pods and configs. The pools are small, so that values collide with Berth's own."""

import json

from hypothesis import strategies as st

from tests.harness import objects as o

ZONE = "topology.kubernetes.io/zone"
LEVELS = ["reclaimed_cores", "shared_cores", "dedicated_cores", "system_cores"]
one_of = st.sampled_from


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def sparse(choices, most=3):
    """A few of the keys, each with one of its values."""
    pairs = [(key, value) for key, values in choices.items() for value in values]
    return st.lists(one_of(pairs), max_size=most).map(dict)


def few(items, most=2):
    return st.lists(items, max_size=most)


def or_null(values):
    return st.one_of(values, values, values, st.none())


def _runtime(name, selector):
    cache = {o.REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [o.is_in(ZONE, "a")]}]}}
    return {
        **o.dataset(name),
        "kind": "AlluxioRuntime",
        "spec": {"fuse": {"nodeSelector": selector}},
        "status": {"cacheAffinity": cache},
    }


NODE_FIELD = o.is_in("metadata.name", "node-1")
CLUSTER = [
    o.dataset("one", runtime="alluxio", terms=[{"matchExpressions": [o.is_in("pool", "a")]}]),
    o.dataset(
        "two",
        mode="Shared",
        runtime="alluxio",
        terms=[{"matchExpressions": [o.is_in(ZONE, "a")]}, {"matchFields": [NODE_FIELD]}],
    ),
    _runtime("one", {"fuse": "yes"}),
    _runtime("two", {}),
    o.pvc("one"),
    o.pvc("two"),
]

expressions = one_of(
    [o.is_in("pool", "a"), o.is_in(ZONE, "a"), *(o.is_in(f"fluid.io/s-default-{n}", "true") for n in ("one", "two"))]
)
node_terms = some(matchExpressions=or_null(few(expressions)), matchFields=few(st.just(NODE_FIELD), 1))
fuse_preference = {"weight": 100, "preference": {"matchExpressions": [o.is_in("fluid.io/f-default-one", "true")]}}
preferences = st.just(fuse_preference) | st.fixed_dictionaries({"weight": one_of([50, 100]), "preference": node_terms})
pod_terms = one_of([o.FLUID_TERM, o.WIDE_TERM, {"labelSelector": {}, "topologyKey": ZONE}])
spread = st.fixed_dictionaries({"weight": st.just(50), "podAffinityTerm": pod_terms})
affinities = some(
    nodeAffinity=or_null(
        some(
            **{o.REQUIRED: or_null(some(nodeSelectorTerms=few(node_terms, 3))), o.PREFERRED: or_null(few(preferences))}
        )
    ),
    podAntiAffinity=or_null(some(**{o.REQUIRED: or_null(few(pod_terms)), o.PREFERRED: few(spread)})),
    podAffinity=st.just({o.REQUIRED: [o.FLUID_TERM]}),
)
tolerations = few(one_of([{"key": "a", "operator": "Exists"}, {"key": "b", "value": "1", "effect": "NoSchedule"}]))
amounts = or_null(sparse({o.BANDWIDTH: ["1k", 500, "0"], "cpu": ["1"], "berth.dev/placement": ["1", 1]}))
containers = st.lists(
    st.fixed_dictionaries(
        {
            "name": one_of(["main", "istio-proxy", "other"]),
            "image": one_of(["app", "r.example:5000/a/b:1", "b@sha256:00"]),
        },
        optional={
            "resources": or_null(some(requests=amounts, limits=amounts)),
            "imagePullPolicy": st.just("Never"),
            "novel": st.just({}),
        },
    ),
    min_size=1,
    max_size=3,
    unique_by=lambda container: container["name"],
)
roles = st.lists(
    one_of(
        [
            {o.DATASET: "default-one"},
            {o.DATASET: "default-two"},
            {o.DATASET: "default-absent"},
            {o.PLACEMENT: "shared"},
            {"fuse.serverful.fluid.io/inject": "true"},
            {
                "fuse.serverful.fluid.io/inject": "true",
                "fluid.io/dataset.one.sched": "required",
                "fluid.io/dataset.two.sched": "required",
            },
            {"opni.io/service": "drain"},
            {"app": "web"},
            {"berth.dev/inject": "true"},
            {"berth.dev/inject": "false"},
            {"a/b~c": "x"},
        ]
    ),
    max_size=4,
).map(lambda parts: {key: value for part in parts for key, value in part.items()})
annotations = sparse(
    {
        o.LEVEL: [*LEVELS, None],
        o.K + "memory_enhancement": ['{ "oom_priority" : "5" }'],
        o.K + "net_class_id": ["007"],
        o.Q + "nic_name": ["forged"],
        o.Q + "netcls_id": ["9", "0"],
        o.MAIN: ["other", ""],
        "example.com/tier": ["batch", "web"],
        "example.com/mem": ['{"numa_binding":"true"}'],
        "fluid.io/datasets-in-use": ["z, a"],
        "kubernetes.io/egress-bandwidth": ["1M", "1T"],
        "a/b~c": ["\n\u00e9"],
    }
)
volumes = few(
    one_of(["one", "two", "absent"]).map(lambda name: {"name": name, "persistentVolumeClaim": {"claimName": name}})
)
templates = st.fixed_dictionaries(
    {
        "metadata": st.fixed_dictionaries({"labels": roles}, optional={"annotations": or_null(annotations)}),
        "spec": st.fixed_dictionaries(
            {"containers": containers},
            optional={
                "affinity": or_null(affinities),
                "volumes": volumes,
                "tolerations": or_null(tolerations),
                "nodeSelector": or_null(sparse({"pool": ["a", "ml"]})),
                "imagePullSecrets": few(st.just({"name": "key"}), 1),
                "schedulerName": one_of(["default-scheduler", "berth", "volcano", ""]),
                "fromTheFuture": st.just({"list": [None, {}, 1.5]}),
            },
        ),
    }
)
pods = templates.map(lambda template: {"apiVersion": "v1", "kind": "Pod", **template})
workloads = st.builds(
    lambda kind, labels, template: {
        "apiVersion": kind[0],
        "kind": kind[1],
        "metadata": {"labels": labels},
        "spec": {"template": template},
    },
    one_of(
        [
            ("apps/v1", "StatefulSet"),
            ("apps.kruise.io/v1beta1", "StatefulSet"),
            ("workload.fluid.io/v1alpha1", "AdvancedStatefulSet"),
        ]
    ),
    sparse({"berth.dev/inject": ["true", "false"], "x": ["y"], "z": ["y"]}, 1),
    templates,
)

enhancements = some(
    memory=sparse({"oom_priority": ["-50", "5"], "numa_binding": ["true"]}),
    network=st.just({"namespace_type": "host_ns"}),
)
matches = sparse(
    {
        "labels": [{"app": "web"}, {o.PLACEMENT: "Exclusive"}],
        "annotations": [{o.LEVEL: "shared_cores"}],
        "namespaces": [["default"], ["other"]],
        "datasetModes": [["Shared"]],
        "services": [["drain"]],
        "ownerKinds": [["StatefulSet"]],
        "when": ["has(object.spec.affinity)", "object.spec.nodeSelector.pool == 'ml'"],
    },
    2,
)
rules = some(
    match=matches, level=one_of(LEVELS), enhancements=enhancements, classId=one_of([0, 7]), force=st.booleans()
)
images = some(
    repository=st.just("mirror.example/x"),
    version=st.just("v2"),
    pullPolicy=st.just("Always"),
    pullSecrets=st.just(["key"]),
)
settings = some(
    nodeSelector=sparse({"pool": ["ml"], "os": ["linux"]}), tolerations=tolerations, image=images, level=one_of(LEVELS)
)
plugins = one_of(["tests.unit.plugins:Demote", "tests.unit.plugins:Tag"]).map(lambda name: {"name": name})
configs = some(
    placement=some(
        crossNamespace=st.booleans(),
        route=one_of(["binding", "resource", "none"]),
        bindingWebhook=st.booleans(),
    ),
    locality=some(enabled=st.booleans(), tiers=st.just([{"key": "pool", "weight": 5}])),
    qos=some(
        writeDefault=st.booleans(),
        rules=few(rules, 3),
        levelSelectors=st.just({"reclaimed_cores": {"example.com/tier": "batch"}}),
        enhancementAliases=st.just({"memory": ["example.com/mem"]}),
        enhancementDefaults=enhancements,
        allowedNamespaces=st.just({"system_cores": ["*"]}),
        classIdNamespaces=st.just(["*"]),
        expanders=few(plugins),
    ),
    services=some(
        profiles=some(drain=settings, web=settings.map(lambda values: {**values, "match": {"labels": {"app": "web"}}})),
        sidecars=one_of([[], ["main"]]),
        **{"global": settings},
    ),
    network=some(
        classIdSharedCores=st.just(20), shape=st.booleans(), classIdAllocationAnnoKey=st.just("example.com/class")
    ),
)

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: few(inner, 3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


def _places(value):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(member, dict | list):
            yield from _places(member)


@st.composite
def damaged(draw, sound):
    """A sound value with one or two of its parts removed, or replaced by anything at all."""
    value = json.loads(json.dumps(draw(sound)))
    for _ in range(draw(st.integers(1, 2))):
        if places := list(_places(value)):
            parent, key = places[draw(st.integers(0, len(places) - 1))]
            if draw(st.integers(0, 3)):
                parent[key] = draw(
                    one_of([None, "", [], {}, 0, -1, True]).map(lambda v: json.loads(json.dumps(v))) | json_values
                )
            else:
                del parent[key]
    return value
