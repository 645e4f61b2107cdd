"""Files as people and their tools save them."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.unit.strategies import json_values
from webhook.cluster import snapshot
from webhook.cluster.snapshot import Snapshot
from webhook.domain.errors import BadInput
from webhook.files import documents, json_stream, large
from webhook.files.documents import parse, to_yaml
from webhook.files.objects import read_objects

SCALARS = {
    "2024-01-02": "2024-01-02", "2024-01-02T03:04:05Z": "2024-01-02T03:04:05Z", "1:30": "1:30", "=": "=", "1.2.3": "1.2.3",
    "yes": True, "y": True, "Off": False, "n": False, "yEs": "yEs", "~": None, "'no'": "no", "!!str 5": "5",
    "0644": 420, "0o17": 15, "0x1F": 31, "0b11": 3, "1_000": 1000, "+5": 5, "089": 89, "1e3": 1000, "1.0": 1, "-.5": -0.5,
}  # fmt: skip


def values(data, warn=None):
    return [document.value for document in parse(data if isinstance(data, bytes) else data.encode(), "file", warn)]


@pytest.mark.parametrize("text", SCALARS)
def test_a_scalar_is_read_as_kubectl_reads_it(text):
    (found,) = values(f"key: {text}")
    assert json.dumps(found["key"]) == json.dumps(SCALARS[text])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["---\r\n# note\r\n---\r\na: é\r\n---\r\n", '\t{\r\n\t"a": "é"\r\n}', "{a: é}"])
def test_encodings_line_ends_and_empty_documents_make_no_difference(encoding, text):
    assert values(text.encode(encoding)) == [{"a": "é"}]


def test_anchors_merges_and_odd_keys():
    assert values("a: &x {b: 1, c: 2}\nd: {<<: *x, c: 3}\n80: on\nyes: *x") == [
        {"a": {"b": 1, "c": 2}, "d": {"b": 1, "c": 3}, "80": True, "true": {"b": 1, "c": 2}}
    ]


def test_lists_and_streams_of_json_are_opened(tmp_path):
    item = {"apiVersion": "v1", "kind": "Pod"}
    parts = [item, [item], {"kind": "List", "items": [item]}, {"apiVersion": "v1", "kind": "PodList", "items": [{}]}]
    (tmp_path / "f").write_text("\n".join(map(json.dumps, parts)))
    assert [found.value for found in read_objects([str(tmp_path / "f")])] == [item] * 4


def test_a_repeated_key_deep_in_a_manifest_is_a_warning():
    heard = []
    assert values("a:\n  b: 1\n  b: 2", heard.append) == [{"a": {"b": 2}}]
    assert heard == ['file: line 3: key "b" is repeated; the last one counts']


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("a: 1\nb: [\n", "line 3"),
        ("a:\n\tb: 1", "line 2.*tabs"),
        ('{\n"a": 1\n"b": 2}', "line 3: not valid JSON"),
        (b"a: 1\nb: \xe9", "line 2: not valid UTF-8"),
        ("a: 1\nb: \0", "line 2"),
        ("kind: Pod\nkind: Node", "line 2.*--- missing"),
        ("a: {{ .Values.a }}", "template"),
        ("```yaml\na: 1", "Markdown fence"),
        ("a:\xa01\nb: 2", "no-break space"),
        ('// note\n{\n"a": 1}', "// does not"),
        ("a: 1\n---\n\ufeffb: 2\nc: 3", "byte-order mark"),
        ("a: 1\n\ufeff---\nb: 2", "byte-order mark"),
        ("a: .inf", "no form in JSON"),
        ('{"a": NaN}', "not a number"),
        ('{"a": "\\ud800"}', "half a character"),
        ("a: &x [*x]", "no finished anchor"),
        ("a: !!python/name:os.system x", "not supported"),
        pytest.param("a: " + "[" * 200 + "]" * 200, "nested deeper", id="deep-yaml"),
        pytest.param("[" * 100_000, "nested deeper", id="deep-json"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500)),
            "nested deeper",
            id="deep-aliases",
        ),
    ],
)
def test_a_broken_file_gets_its_name_line_and_cause(data, said):
    with pytest.raises(BadInput, match=f"^file: .*{said}"):
        values(data)


@given(json_values | st.sampled_from([*SCALARS, "<<", "a\n", " a\n b", "\ufeff", "a\n\ufeffb", "\x85"]))
def test_what_is_written_reads_back_the_same(value):
    document = {"key": value} | ({value: 1} if isinstance(value, str) else {})
    assert values(to_yaml(document)) == [document]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_large_snapshot_is_streamed_with_the_same_objects_and_the_same_errors(tmp_path, monkeypatch, encoding):
    pods = [o.pod(f"p{n}", annotations={"note": "é"}) for n in range(3)]
    plain = {"apiVersion": "v1", "items": [{"metadata": {"name": "n"}}], "kind": "NodeList"}
    text = to_yaml({"apiVersion": "v1", "items": pods, "kind": "List"}, plain, o.dataset())
    path = tmp_path / "snapshot.yaml"

    def read(text):
        path.write_text(text, encoding, newline="\r\n")
        try:
            return [document[:2] for document in Snapshot([str(path)], print)]
        except BadInput as error:
            return str(error)

    texts = [text, f"{text}```\n", text.replace("kind: Pod", "kind: pod")]
    whole = list(map(read, texts))
    assert len(whole[0]) == 5 and "Markdown fence" in whole[1] and "item 1: kind is" in whole[2]
    monkeypatch.setattr(large, "LARGE_BYTES", 0)
    assert list(map(read, texts)) == whole
    monkeypatch.setattr(snapshot, "read_objects", None)
    assert read(text) == whole[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("chunk", [1, 7, 2**20])
def test_so_is_one_in_json(tmp_path, monkeypatch, encoding, chunk):
    pods = [o.pod(f"p{n}", annotations={"note": 'é "]}'}, priority=10**n) for n in range(3)]
    parts = (
        {"apiVersion": "v1", "items": pods, "kind": "List"},
        [o.node("n")],
        o.dataset(),
        {"kind": "List", "items": []},
    )
    text, path = "\n".join(json.dumps(each, indent=2, ensure_ascii=False) for each in parts), tmp_path / "snapshot"

    def read(text):
        path.write_text(text, encoding, newline="\r\n")
        try:
            return [document[:2] for document in Snapshot([str(path)], print)]
        except BadInput as error:
            return str(error)

    texts = [text, text[:-9], text.replace('"Pod"', '"pod"'), text.replace('"kind"', '"kind": 1, "kind"')]
    whole = list(map(read, texts))
    assert len(whole[0]) == 5 and "not valid JSON" in whole[1] and "item 1: kind is" in whole[2]
    monkeypatch.setattr(large, "LARGE_BYTES", 0)
    monkeypatch.setattr(json_stream, "_CHUNK", chunk)
    assert list(map(read, texts)) == whole
    monkeypatch.setattr(snapshot, "read_objects", None)
    assert read(text) == whole[0]


def test_logs_that_never_end_are_refused_after_one_search_for_their_end(monkeypatch):
    searches, pattern = [], documents._LOGS_START
    counting = SimpleNamespace(search=lambda *where: searches.append(where[1]) or pattern.search(*where))
    monkeypatch.setattr(documents, "_LOGS_START", counting)
    with pytest.raises(BadInput, match="not valid JSON"):
        values('{"a": 1}\n' + "==== START logs for container c of pod p ====\n" * 7000)
    assert searches == [0]
