"""The guards of `gpu-cluster recover`. The engine tests run it whole."""

import json
import sys

import pytest

from pulumi_gpu_cluster.cli import main
from pulumi_gpu_cluster.recovery.objects import unblock_releases

OLD, NEW = "2026-01-01T00:00:00Z", "2026-03-01T00:00:00Z"
PROVIDER = {"urn": "provider", "id": "1", "type": "pulumi:providers:kubernetes", "created": "2026-02-01T00:00:00Z"}
RELEASE = {
    "urn": "release",
    "type": "kubernetes:helm.sh/v3:Release",
    "inputs": {"name": "r"},
    "provider": "provider::1",
}
NAMESPACE = RELEASE | {"urn": "ns", "type": "kubernetes:core/v1:Namespace", "inputs": {"metadata": {"name": "ns"}}}

# Keeps the state in a file. A targeted refresh finds what `live.json` holds, and fails without it.
PULUMI = """
import json, pathlib, sys
state, live = pathlib.Path("state.json"), pathlib.Path("live.json")
if "whoami" in sys.argv:
    print(json.dumps({"url": "s3://states"}))
elif "export" in sys.argv:
    print(state.read_text())
elif "import" in sys.argv:
    document = json.load(sys.stdin)
    document["deployment"].pop("pending_operations")
    state.write_text(json.dumps(document))
elif "--target=ns" in sys.argv:
    if not live.exists():
        sys.exit("error: the refresh failed")
    document = json.loads(state.read_text())
    document["deployment"]["resources"][-1]["outputs"] = json.loads(live.read_text())
    state.write_text(json.dumps(document))
"""


class Records:
    def __init__(self, *records):
        self.held = {
            f"v{number}": {"name": f"v{number}", "labels": {"status": status}, "creationTimestamp": made}
            for number, (status, made) in enumerate(records, 1)
        }

    def list(self, *_, **__):
        return [{"metadata": each} for each in self.held.values()]

    def delete(self, path):
        del self.held[path.rpartition("/")[2]]


@pytest.mark.parametrize(
    ("in_state", "records", "left"),
    [
        (False, [("deployed", NEW)], []),  # the plugin outlived the CLI, and finished
        (False, [("deployed", OLD)], ["v1"]),
        (False, [("pending-install", OLD)], ["v1"]),
        (True, [("deployed", NEW), ("pending-upgrade", NEW)], ["v1"]),
    ],
)
def test_only_records_of_our_own_unfinished_work_are_removed(in_state, records, left):
    pending = [] if in_state else [{"type": "creating", "resource": RELEASE}]
    state = {"resources": [RELEASE] * in_state, "pending_operations": pending}
    unblock_releases(kube := Records(*records), PROVIDER, state)
    assert [*kube.held] == left


@pytest.mark.parametrize(
    ("made", "code", "kept", "said"),
    [(NEW, 0, True, "ready"), (OLD, 0, False, "did not create it: ns"), (None, 1, False, "not in the state:\n  ns")],
)
def test_an_object_is_adopted_only_once_it_is_known_to_be_ours(home, monkeypatch, capsys, made, code, kept, said):
    (home / "pulumi").write_text(f"#!{sys.executable}\n{PULUMI}")
    (home / "pulumi").chmod(0o755)
    monkeypatch.setenv("PATH", str(home))
    monkeypatch.chdir(home)
    pending = [{"type": "creating", "resource": NAMESPACE}]
    deployment = {"resources": [PROVIDER | {"inputs": {}}], "pending_operations": pending}
    (home / "state.json").write_text(json.dumps({"version": 3, "deployment": deployment}))
    if made:
        (home / "live.json").write_text(json.dumps({"metadata": {"creationTimestamp": made}}))
    assert main(["recover"]) == code
    assert said in capsys.readouterr().out
    resources = json.loads((home / "state.json").read_text())["deployment"]["resources"]
    assert ("ns" in [each["urn"] for each in resources]) == kept


def test_a_missing_pulumi_is_explained(home, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(home))
    assert main(["recover", "-s", "dev"]) == 1
    assert "pulumi is not on PATH" in capsys.readouterr().err
