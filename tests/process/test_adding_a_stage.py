"""The recipe in docs/architecture.md, followed on a copy of the package."""

import json
import re
import shutil
import sys

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.processes import ROOT


def insert_before(path, anchor, text):
    source = path.read_text()
    assert source.count(anchor) == 1
    path.write_text(source.replace(anchor, text + anchor))


def test_a_stage_that_writes_a_new_field_takes_one_file_one_line_in_the_chain_and_one_field(tmp_path):
    stage, in_chain, field = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.S)[-3:]
    folder = shutil.copytree(ROOT / "webhook", tmp_path / "webhook") / "expanders"
    (folder / "spread.py").write_text(stage)
    insert_before(
        folder.parent / "admission/chain.py", "class Stage(", "from webhook.expanders.spread import SpreadStage\n"
    )
    insert_before(folder.parent / "admission/chain.py", "RouteStage(config)", in_chain)
    insert_before(folder / "fields.py", "    TOLERATION =", f"    {field}")

    def run(*arguments, given):
        command = "env", "-C", str(tmp_path), sys.executable, "-m", "webhook"
        return berth(*arguments, stdin=json.dumps(given).encode(), command=command).stdout

    mutated = json.loads(run("mutate", "-", "-o", "json", given=o.worker()))
    assert [each["maxSkew"] for each in mutated["spec"]["topologySpreadConstraints"]] == [1]
    assert run("mutate", "-", "-o", "patch", given=mutated) == "[]\n"
    assert json.loads(run("mutate", "-", "--undo", "-o", "json", given=mutated)) == o.worker()
    assert "spread a Dataset's workers" in run(
        "explain", "-f-", f"--objects={ROOT}/examples/cluster.yaml", given=o.worker()
    )
