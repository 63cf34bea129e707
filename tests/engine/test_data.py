"""No `up` deletes a volume claim, or a namespace that the stack did not make."""

from pathlib import Path

import pytest

from running import add_claim, claims, edit, given, gpu_nodes, namespaces, quick, shared, trying

TEAMS = {name: {"gpus": {"train": 1}} for name in ("vision", "speech", "empty", "handed")}
OWN_PROVIDERS = """
import pulumi, pulumi_kubernetes as k8s
from pulumi_gpu_cluster import Team, TeamArgs

for name, settings in {"live": {"context": "rehearsal"}, "rendered": {"render_yaml_to_directory": "yaml"}}.items():
    Team(name, TeamArgs(name=name, pools=()), pulumi.ResourceOptions(providers=[k8s.Provider(name, **settings)]))
"""


def applied(stack, edits):
    edit(stack, edits)
    return stack.pulumi("up", "--skip-preview")


@pytest.mark.usefixtures("stored")
class TestNamespacesThatHoldClaims:
    NO_POOL = {"pools": {}, "teams": {"sight": {}}}

    @shared
    def stack(cls, rehearse_for_class):
        stack = rehearse_for_class(quick("crusoe", {"train": 1}, teams=TEAMS, skypilot=True))
        stack.up()
        return stack

    @shared
    def stored(cls, stack):
        return {add_claim(stack, name)["uid"] for name in ("vision", "speech", "skypilot-tasks")}

    def test_edits_of_teams_delete_only_an_empty_namespace_that_is_not_handed_over(self, stack):
        edits = {"teams.vision": None, "teams.sight": {}, "teams.empty": None}
        edits |= {f"teams.{name}.createNamespace": False for name in ("speech", "handed")}
        result = applied(stack, edits).check()
        assert "the namespace vision stays" in result.output and "kubectl delete namespace vision" in result.output
        assert {"vision", "sight", "speech", "handed"} <= namespaces(stack) and "empty" not in namespaces(stack)
        assert stack.cluster.kube.get("/api/v1/namespaces/handed/resourcequotas/gpu-cluster")

    def test_skypilots_namespace_outlives_the_last_pool(self, stack, stored):
        assert "the namespace skypilot-tasks stays" in applied(stack, self.NO_POOL).check().output
        assert (claims(stack), gpu_nodes(stack)) == (stored, {})

    def test_a_namespace_that_stayed_is_taken_back(self, stack):
        given(stack, self.NO_POOL)
        with trying(stack, {"teams.vision": {}}):
            assert "import" not in stack.up("--target", "**::gpu-cluster-credentials").changes.values()
        back = applied(stack, {"pools.train.gpu": "mi300x", "teams.vision": {}, "cluster.protect": True}).check()
        assert "import" in back.changes.values()  # which a provider from 4.29 on needs
        assert stack.up().changes == {}

    def test_protection_refuses_to_remove_a_team(self, stack, stored):
        given(stack, {"cluster.protect": True})
        edit(stack, {"teams.vision": None})
        refused = stack.pulumi("up")
        assert refused.exit_code and "protect" in refused.output
        assert claims(stack) == stored


def test_destroy_leaves_a_namespace_that_was_there_before(rehearse):
    stack = rehearse("existing")
    stack.cluster.kube.post("/api/v1/namespaces", {"metadata": {"name": "theirs"}})
    applied(stack, {"teams": {"theirs": {}, "ours": {}, "storing": {}}}).check()
    assert stack.pulumi("preview").check().changes == {}
    stored = {add_claim(stack, "storing")["uid"]}
    said = stack.destroy().output
    assert "theirs stays, outside the stack: it was there before" in said and "storing stays" in said
    assert {"theirs", "ours", "storing"} & namespaces(stack) == {"theirs", "storing"}
    assert claims(stack) == stored
    assert not stack.cluster.kube.get("/api/v1/namespaces/theirs/resourcequotas/gpu-cluster")


def test_a_team_works_on_a_provider_that_is_given_no_kubeconfig(rehearse):
    stack = rehearse("existing")
    ambient = Path(stack.env["HOME"], ".kube", "config")
    ambient.parent.mkdir(exist_ok=True)
    ambient.write_text(stack.cluster.kubeconfig)
    (stack.project / "__main__.py").write_text(OWN_PROVIDERS)
    stack.up()
    assert {"live", "rendered"} & namespaces(stack) == {"live"}
    assert stack.pulumi("preview").check().changes == {}
    assert "the namespace live stays" in stack.destroy().output
    assert "live" in namespaces(stack)
