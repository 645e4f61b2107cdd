"""The config: its errors, its layers, and the docs that follow from it."""

import json

import jsonschema
import pytest
import yaml

from docs.generate import generated
from tests.harness import objects as o
from tests.harness.offline import config_of
from tests.harness.processes import ROOT
from webhook.config.load import Source
from webhook.config.network import KatalystFlags, flag_name
from webhook.domain.errors import BadInput


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("placment: {}", r'unknown key "placment" \(did you mean placement\?\)'),
        ("qos: {rules: [{match: {label: {}}}]}", r"qos.rules\[0\].match: unknown key.*did you mean labels"),
        ("qos: {rules: [{level: reclaimed}]}", r"qos.rules\[0\].level.*did you mean reclaimed_cores"),
        ("qos: {rules: [{enhancements: {memory: {oom_priority: -50}}}]}", "oom_priority.*put it in quotes"),
        ("qos: {rules: [{enhancements: {memory: {numa_binding: maybe}}}]}", "allowed: true, false"),
        ("qos: {rules: [{match: {services: [drian]}}]}", "did you mean drain"),
        ("qos: {allowedNamespaces: {system: []}}", "did you mean system_cores"),
        ("services: {profiles: {web: {}}}", "give match.labels"),
        ("services: {global: {image: {version: 1.10}}}", "version.*put it in quotes"),
        ("services: {global: {tolerations: [{value: a}]}}", "needs operator Exists"),
        ("network: {reservedBandwidth: yes}", "must be a number"),
        ("network: {nicNameAllocationAnnoKey: berth.dev/applied}", "two meanings"),
        ("placement: {route: none, route: resource}", "repeated"),
        ("placement: {route: schedulerName}", "route is schedulerName: .*remove this setting.*CHANGELOG.md"),
        ("placement: {schedulerName: mine}", "schedulerName is set: .*remove this setting.*CHANGELOG.md"),
        ("{placement: {route: none}, network: {advertise: true}}", "route is none"),
        ("apiVersion: berth.dev/v2", "allowed: berth.dev/v1"),
        ("[]", "must be a map"),
        ("qos: {}\n---\nqos: {}", "line 3.*one document"),
    ],
)
def test_a_fault_is_named_with_its_file_and_field(text, said):
    with pytest.raises(BadInput, match=f"^berth.yaml: .*{said}"):
        Source("berth.yaml", {}).load(text.encode())


def test_an_empty_file_or_section_means_the_defaults():
    assert Source(None, {}).load(b"# nothing\n") == Source(None, {}).load(b"qos:\nnetwork: {shape: }") == config_of()


def test_katalysts_flags_have_its_names_and_defaults():
    stems = {
        "ipv4": "inet_addr",
        "ipv6": "inet_addr_ipv6",
        "ns-path": "netns_path",
        "nic-name": "nic_name",
        "class-id": "netcls_id",
        "bandwidth": "net_bandwidth",
    }
    wanted = {
        "policy": "static", "reserved-bandwidth": 0, "egress-capacity-rate": 0.94, "ingress-capacity-rate": 0.9,
        "net-class-annotation-key": o.K + "net_class_id", "net-attributes-keys": [],
        **{f"class-id-{level}-cores": 0 for level in ("reclaimed", "shared", "dedicated", "system")},
        **{f"{stem}-allocation-anno-key": o.Q + key for stem, key in stems.items()},
    }  # fmt: skip
    wanted = {f"--network-resource-plugin-{name}": value for name, value in wanted.items()} | {
        "--skip-network-state-corruption": False
    }
    assert {flag_name(name): field.default for name, field in KatalystFlags.model_fields.items()} == wanted
    assert len(wanted) == 17


@pytest.mark.parametrize("field", KatalystFlags.model_fields)
@pytest.mark.parametrize("value", ["-1", "4294967296 !"])
def test_every_flag_checks_its_value(field, value):
    with pytest.raises(BadInput, match=f"^{flag_name(field)}: "):
        Source(None, {field: value}).load()


def test_the_reference_and_the_schemas_are_in_step_with_the_models():
    for path, content in generated().items():
        assert path.read_text() == content, f"run `make docs` for {path.name}"


def test_the_schema_takes_the_example_and_catches_a_typo():
    schema = json.loads((ROOT / "docs" / "config.schema.json").read_text())
    jsonschema.validate(yaml.safe_load((ROOT / "examples" / "config.yaml").read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"qos": {"rules": [{"levle": "shared_cores"}]}}, schema)
