"""Levels, enhancements, rules, guards and plug-ins."""

import json
from itertools import chain, combinations_with_replacement

import pytest

from tests.harness import objects as o
from tests.harness.offline import admit, annotations, codes, config_of, mutated
from webhook.admission.chain import Chain
from webhook.domain.errors import BadInput
from webhook.expanders.mutation import PodMutation, Subject
from webhook.expanders.rules import Rules

MEMORY, CLASS = o.K + "memory_enhancement", o.K + "net_class_id"
SELECTORS = {"levelSelectors": {"reclaimed_cores": {"example.com/tier": "batch"}}}


def notes(pod, cluster=(), **qos):
    return annotations(mutated(pod, cluster, {"qos": o.OPEN_GUARDS | qos}))


@pytest.mark.parametrize(
    ("match", "miss"),
    [
        ({"namespaces": ["team"]}, {"namespaces": []}),
        ({"namespaceLabels": {"tier": "batch"}}, {"namespaceLabels": {"tier": "web"}}),
        ({"labels": {"opni.io/service": "drain"}}, {"labels": {"opni.io/service": "drain", "a": "b"}}),
        ({"annotations": {"note": "a"}}, {"annotations": {"note": "b"}}),
        ({"priorityClasses": ["low"]}, {"priorityClasses": ["high"]}),
        ({"ownerKinds": ["Job"]}, {"ownerKinds": ["StatefulSet"]}),
        ({"services": ["drain"]}, {"services": ["metrics"]}),
        ({"datasetModes": ["Shared"]}, {"datasetModes": ["Exclusive"]}),
        ({"when": "object.metadata.namespace == 'team'"}, {"when": "has(object.spec.nodeName)"}),
        (
            {"when": "object['spec'].containers.exists(c, c.name.upperAscii() == 'MAIN')"},
            {"when": "object.spec.size() == 0"},
        ),
    ],
)
def test_a_rule_matches_on(match, miss):
    pod = o.worker(
        "w", "team", "Shared", labels={"opni.io/service": "drain"}, annotations={"note": "a"}, priorityClassName="low"
    )
    pod["metadata"]["ownerReferences"] = [{"kind": "Job"}]
    cluster = [{"apiVersion": "v1", "kind": "Namespace", "metadata": o.meta("team", labels={"tier": "batch"})}]
    levels = [
        notes(pod, cluster, rules=[{"match": each, "level": "reclaimed_cores"}])[o.LEVEL] for each in (match, miss)
    ]
    assert levels == ["reclaimed_cores", "shared_cores"]


def test_the_last_rule_wins_and_only_force_beats_the_pod():
    def rule(number, level, **more):
        return {"level": level, "classId": number, "enhancements": {"memory": {"oom_priority": str(number)}}, **more}

    def summary(found):
        return found[o.LEVEL], found[o.Q + "netcls_id"], found[CLASS], json.loads(found[MEMORY])["oom_priority"]

    rules = [rule(1, "system_cores"), rule(2, "reclaimed_cores", match={"namespaces": ["default"]}), {"classId": 3}]
    own = o.pod(annotations={o.LEVEL: "shared_cores", CLASS: "09", MEMORY: '{ "oom_priority":"9" }'})
    assert summary(notes(o.pod(), rules=rules)) == ("reclaimed_cores", "3", "3", "2")
    assert summary(notes(own, rules=rules)) == ("shared_cores", "9", "09", "9")
    assert notes(own, rules=rules)[MEMORY] == '{ "oom_priority":"9" }', "unchanged, it keeps its bytes"
    assert summary(notes(own, rules=[rule(4, "system_cores", force=True), *rules])) == ("system_cores", "4", "4", "4")


def test_a_written_level_never_conflicts_with_a_selector():
    pod = o.pod(annotations={"example.com/tier": "batch"})
    forced = notes(pod, rules=[{"level": "system_cores", "force": True}], **SELECTORS)
    assert (forced[o.LEVEL], forced.get("example.com/tier")) == ("system_cores", None)
    verdict = admit(
        o.pod(annotations={"example.com/tier": "web"}),
        config={"qos": {"rules": [{"level": "reclaimed_cores"}], **SELECTORS}},
    )
    assert annotations(verdict.result)[o.LEVEL] == "shared_cores" and "conflicts" in verdict.warnings[0]


def test_write_default_false_leaves_only_the_default_unwritten():
    assert o.LEVEL not in notes(o.worker(), writeDefault=False)
    assert notes(o.worker(), writeDefault=False, rules=[{"level": "shared_cores"}])[o.LEVEL] == "shared_cores"


@pytest.mark.parametrize(
    "qos", [{}, {"allowedNamespaces": {"reclaimed_cores": ["a"]}}, {"allowedNamespaces": {"system_cores": None}}]
)
@pytest.mark.parametrize(
    ("stated", "code"),
    [
        ({o.LEVEL: "system_cores"}, "level_forbidden"),
        ({CLASS: "7"}, "class_id_forbidden"),
        ({MEMORY: '{"oom_priority": "300"}'}, "oom_priority_forbidden"),
        ({MEMORY: r'{"oom\u005Fpriority" :"+0\u00330\u0030"}'}, "oom_priority_forbidden"),
    ],
)
def test_system_cores_and_class_ids_are_closed_until_they_are_opened(qos, stated, code):
    pod, unlabelled = (
        o.pod(annotations=stated),
        {"apiVersion": "v1", "kind": "Namespace", "metadata": o.meta("default")},
    )
    assert codes(admit(pod, config={"qos": qos})) == [code]
    assert codes(admit(pod, [unlabelled], {"qos": qos, "requirePolicy": True})) == [code]
    assert codes(admit(pod, config={"qos": o.OPEN_GUARDS})) == []
    assert codes(admit(o.pod(annotations={MEMORY: '{"oom_priority": "3000"}'}), config={"qos": qos})) == []


def test_guards_hold_for_selectors_rules_class_ids_and_updates():
    config = {"qos": {"allowedNamespaces": {"reclaimed_cores": ["batch"]}, "classIdNamespaces": ["batch"], **SELECTORS}}
    for stated, code in (
        ({o.LEVEL: "reclaimed_cores"}, "level_forbidden"),
        ({"example.com/tier": "batch"}, "level_forbidden"),
        ({CLASS: "1"}, "class_id_forbidden"),
    ):
        pod = o.pod(annotations=stated)
        assert codes(admit(pod, config=config)) == codes(admit(pod, config=config, stored=o.pod())) == [code]
        assert codes(admit(o.pod(namespace="batch", annotations=stated), config=config)) == []
        assert codes(admit(o.pod(annotations={**stated, "x": "y"}), config=config, stored=pod)) == []
    config["qos"]["rules"] = [{"level": "reclaimed_cores", "classId": 5}]
    found = annotations(mutated(mutated(o.pod(), config=config), config=config))
    assert (found[o.LEVEL], found[CLASS]) == ("shared_cores", "5")


@pytest.mark.parametrize(
    ("family", "values", "said"),
    [
        ("memory", {"numa_binding": "True"}, "did you mean true"),
        ("memory", {"oom_priority": "1.5"}, "a whole number"),
        ("memory", {"rss_overuse_threshold": "0"}, "above 0"),
        ("cpu", {"suppression_tolerance_rate": "nan"}, "a number"),
        ("cpu", {o.K + "numa_ids": "1,,2"}, "0,2-3"),
        ("network", {"namespace_type": "hostns"}, "did you mean host_ns"),
        ("network", ["a"], "a JSON object"),
    ],
)
def test_an_unusable_enhancement_is_refused(family, values, said):
    verdict = admit(o.pod(annotations={f"{o.K}{family}_enhancement": json.dumps(values)}))
    assert codes(verdict) == ["invalid_enhancement"] and said in verdict.message


@pytest.mark.parametrize(
    ("level", "values", "said"),
    [
        ("shared_cores", {"numa_bindng": "true"}, "did you mean numa_binding"),
        ("shared_cores", {"cpuset_pool": "a"}, "belongs in the cpu"),
        ("shared_cores", {"numa_exclusive": "true"}, "no effect"),
        ("shared_cores", {"oom_priority": "-300"}, "will use 0"),
        ("dedicated_cores", {}, "needs numa_binding"),
    ],
)
def test_a_doubtful_enhancement_is_kept_with_a_warning(level, values, said):
    verdict = admit(o.pod(annotations={o.LEVEL: level, MEMORY: json.dumps(values)}))
    assert annotations(verdict.result)[MEMORY] == json.dumps(values)
    assert [said in text for text in verdict.warnings] == [True]


def test_the_first_alias_is_read_and_defaults_fill_what_no_family_has():
    pod = o.pod(
        annotations={
            "b": '{"oom_priority": "2"}',
            "a": '{"oom_priority": "1"}',
            o.K + "cpu_enhancement": '{"numa_binding": "false"}',
        }
    )
    defaults = {"memory": {"oom_priority": "9", "numa_binding": "true", "rss_overuse_threshold": "2"}}
    found = notes(pod, enhancementAliases={"memory": ["a", "b"]}, enhancementDefaults=defaults)
    assert json.loads(found[MEMORY]) == {"oom_priority": "1", "rss_overuse_threshold": "2"}


@pytest.mark.parametrize(
    "when", ["object.spec.absent == 1", "object.metadata.name", "[0,1,2,3,4,5,6,7,8,9].all(a, " * 6 + "true" + ")" * 6]
)
def test_a_condition_that_fails_on_a_pod_is_a_warning_and_no_match(when):
    verdict = admit(o.pod(), config={"qos": {"rules": [{"name": "odd", "when": when, "level": "system_cores"}]}})
    assert not verdict.patch and "rule odd was skipped" in verdict.warnings[0]


def test_conditions_give_together_what_each_gives_alone():
    many_steps = "[0,1,2,3,4,5,6,7].all(a, " * 4 + "true" + ")" * 4  # Within the limit alone, but not three times.
    conditions = ["true", "false // why", "object.spec.absent == 1", "object.metadata.name", many_steps, None]

    def outcome(named):
        rules = [{"name": name, "when": when, "level": "system_cores"} for name, when in named]
        mutation = PodMutation(Subject(o.pod(), "default", {}, []))
        return [
            rule.title for rule in Rules(config_of({"qos": {"rules": rules}}).qos.rules).matching(mutation, None)
        ], mutation.warnings

    assert outcome([("a", many_steps)]) == (["rule a"], [])
    for chosen in combinations_with_replacement(conditions, 4):
        named = list(zip("abcd", chosen, strict=True))
        titles, warnings = zip(*(outcome([rule]) for rule in named), strict=True)
        assert outcome(named) == (list(chain(*titles)), list(chain(*warnings))), chosen


def test_conditions_too_long_to_run_together_still_match():
    rules = [{"when": f"object.metadata.name == '{n}{'x' * 4000}'", "level": "system_cores"} for n in range(40)]
    assert notes(o.pod(), rules=[*rules, {"when": "true", "level": "reclaimed_cores"}])[o.LEVEL] == "reclaimed_cores"


@pytest.mark.parametrize(
    ("qos", "said"),
    [
        ({"rules": [{"when": "object.a =="}]}, r"rules\[0\].*Syntax error"),
        ({"rules": [{"when": "pod.a"}]}, "undeclared reference"),
        ({"rules": [{"when": "1"}]}, "not true or false"),
        ({"expanders": [{"name": "absent"}]}, "no such entry point"),
        ({"expanders": [{"name": "yaml:YAMLError"}]}, "subclass of either LevelExpander"),
        ({"expanders": [{"name": "yaml:dump"}]}, "subclass of either LevelExpander"),
        ({"expanders": [{"name": "this:s"}]}, "standard library"),
        ({"expanders": [{"name": "pip.__main__:sys"}]}, "named __main__"),
        ({"expanders": [{"name": "tests.unit.plugins:Give"}]}, "result"),
    ],
)
def test_conditions_and_plug_ins_are_checked_at_load(qos, said):
    with pytest.raises(BadInput, match=said):
        Chain(config_of({"qos": o.OPEN_GUARDS | qos}))


def give(result, **more):
    return {"name": "tests.unit.plugins:Give", "options": {"result": result}, **more}


def test_plug_ins_run_in_order_and_the_base_classes_do_nothing():
    demote, tag = {"name": "tests.unit.plugins:Demote"}, {"name": "tests.unit.plugins:Tag"}
    found = notes(o.worker(), expanders=[tag, give(["dedicated_cores", True]), demote, give(["system_cores", False])])
    assert (found[o.LEVEL], found[o.K + "cpu_enhancement"]) == ("reclaimed_cores", '{"cpuset_pool":"reclaimed_cores"}')
    assert notes(o.worker(), expanders=[demote, give(["dedicated_cores", True])])[o.LEVEL] == "dedicated_cores"
    idle = [{"name": f"webhook.expanders.api:{kind}Expander"} for kind in ("Level", "Enhancement")]
    assert notes(o.worker(), expanders=idle) == notes(o.worker())


@pytest.mark.parametrize(
    "plugin",
    [
        give("raise"),
        give(["gold_cores", True]),
        give(None),
        *(
            {"name": "tests.unit.plugins:GiveValues", "options": {"values": v}}
            for v in ({"oom_priority": 1}, {"numa_binding": "yes"}, [])
        ),
    ],
)
def test_a_faulty_plug_in_is_named_and_skipped_or_refuses(plugin):
    skipped = admit(o.worker(), [o.dataset()], {"qos": {"expanders": [plugin]}})
    assert skipped.result == mutated(o.worker()) and plugin["name"] in skipped.warnings[0]
    refused = admit(o.worker(), config={"qos": {"expanders": [{**plugin, "onError": "refuse"}]}})
    assert codes(refused) == ["expander_failed"] and plugin["name"] in refused.message
