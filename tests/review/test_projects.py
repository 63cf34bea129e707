"""The `gpu-cluster:` keys in a project of any name, and the error for those under the project's own prefix."""

import json
from pathlib import Path

import pulumi
import pytest
import yaml

from pulumi_gpu_cluster import ClusterSpec, GpuCluster, GpuClusterArgs
from pulumi_gpu_cluster.program import read_args
from pulumi_gpu_cluster.testing import run_program, run_project
from stack_files import stack_text

CLUSTER = "cluster: {cloud: aks, location: eastus2}"
POOLS = "pools: {train: {gpu: mi300x, nodes: 2}}"
CRUSOE = (
    "gpu-cluster:cluster: {cloud: crusoe, location: us-east1-a}",
    f"gpu-cluster:{POOLS}",
    "gpu-cluster:amd: {driver: {registry: {image: example.com/a, username: a}}}",
)
LAYOUTS = {
    "ours": (f"gpu-cluster:{CLUSTER}", f"gpu-cluster:{POOLS}"),
    "beside its own": (f"gpu-cluster:{CLUSTER}", f"gpu-cluster:{POOLS}", "acme:owner: ml", "cluster: blue", "pools: 3"),
    "with exact copies": (f"gpu-cluster:{CLUSTER}", f"gpu-cluster:{POOLS}", f"acme:{CLUSTER}", f"acme:{POOLS}"),
}
OLD_LAYOUTS = {
    "own prefix": (f"acme:{CLUSTER}", f"acme:{POOLS}"),
    "bare": (CLUSTER, POOLS),
    "own prefix, copied for check": (f"acme:{CLUSTER}", f"acme:{POOLS}", f"gpu-cluster:{CLUSTER}"),
    "half renamed": (f"acme:{POOLS}", f"gpu-cluster:{CLUSTER}"),
}


@pytest.fixture
def project(check):
    """Writes the project acme with these entries in its stack dev, and returns what `check` says of it."""
    Path("stacks").mkdir(exist_ok=True)
    Path("Pulumi.yaml").write_text(yaml.safe_dump({"name": "acme", "runtime": "python", "stackConfigDir": "stacks"}))
    Path("__main__.py").write_text("from pulumi_gpu_cluster.program import main\n\nmain()\n")

    def write(*entries, arguments=()):
        Path("stacks/Pulumi.dev.yaml").write_text(stack_text(*entries))
        return json.loads(check("stacks", "--format", "json", *arguments)[1])["stacks"][0]

    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_check_and_the_program_read_the_same_stack(project, layout):
    report = project(*LAYOUTS[layout])
    assert report["problems"] == []
    assert report["summary"]["gpus"]["min"] == run_project().outputs["pools"]["train"]["gpus"] == 16


@pytest.mark.parametrize("layout", OLD_LAYOUTS)
def test_keys_under_the_projects_prefix_get_one_error_that_says_how_to_rename_them(project, layout):
    entries = (*OLD_LAYOUTS[layout], "acme:registryPassword: {secure: x}")
    (problem,) = project(*entries)["problems"]
    assert problem["severity"] == "error" and problem["line"] in (2, 3)
    for words in ("acme:pools to gpu-cluster:pools", "to gpu-cluster:registryPassword", "changes no resource"):
        assert words in problem["fix"]
    expected = f"{problem['key']}: {problem['message']}\n  fix: {problem['fix']}"
    with pytest.raises(pulumi.RunError) as refused:
        run_project()
    assert str(refused.value) == expected

    Path("stacks/Pulumi.dev.yaml").unlink()  # as if it all came from an environment
    config = {key if ":" in key else f"acme:{key}": value for key, value in yaml.safe_load("\n".join(entries)).items()}
    with pytest.raises(pulumi.RunError) as refused:
        run_project(config=config)
    assert str(refused.value) == expected


def test_a_tests_own_config_does_not_hide_the_old_prefix(project):
    project(*OLD_LAYOUTS["own prefix"])
    with pytest.raises(pulumi.RunError, match="rename acme:cluster to gpu-cluster:cluster"):
        run_project(config=yaml.safe_load(f"{CLUSTER}\n{POOLS}"))


def test_a_misspelt_key_is_refused_on_its_line(project):
    (problem,) = project(*LAYOUTS["ours"], "gpu-cluster:teems: {a: {}}")["problems"]
    assert (problem["key"], problem["line"], problem["fix"]) == ("teems", 4, "did you mean teams?")


def test_a_key_that_landed_in_the_projects_own_config_is_pointed_out(project):
    problems = project(*CRUSOE, "acme:registryPassword: {secure: x}")["problems"]
    assert {problem["key"]: problem["fix"] for problem in problems} == {
        "acme:registryPassword": "write gpu-cluster:registryPassword",
        "registryPassword": "run `pulumi config set --secret gpu-cluster:registryPassword`",
    }


def test_the_program_names_a_missing_secret_as_check_does(project):
    (problem,) = project(*CRUSOE)["problems"]
    assert problem["fix"] == "run `pulumi config set --secret gpu-cluster:registryPassword`"

    def program():  # the mocks supply a dummy for a missing secret
        GpuCluster("gpu", read_args().model_copy(update={"registry_password": None}))

    with pytest.raises(pulumi.RunError, match=problem["fix"]):
        run_program(program, project="acme", config=yaml.safe_load("\n".join(CRUSOE)))


@pytest.mark.parametrize(
    ("cloud", "kubeconfig", "fix"),
    [("existing", None, "or pass the secret to GpuClusterArgs"), ("aks", "clusters: []", "leave it out")],
)
def test_a_program_with_its_own_arguments_is_not_sent_to_the_config(cloud, kubeconfig, fix):
    args = GpuClusterArgs(cluster=ClusterSpec(cloud=cloud), kubeconfig=kubeconfig)
    with pytest.raises(pulumi.RunError, match=fix) as refused:
        run_program(lambda: GpuCluster("gpu", args), project="acme")
    assert "pulumi config" not in str(refused.value)


@pytest.mark.parametrize("layout", ["own prefix", "bare", "own prefix, copied for check"])
def test_moving_the_keys_to_our_prefix_changes_nothing(git, project, layout):
    project(*OLD_LAYOUTS[layout], "acme:registryPassword: {secure: x}")
    git("add", ".")
    git("commit", "-m", "start")
    moved = (*LAYOUTS["ours"], "gpu-cluster:registryPassword: {secure: x}")
    assert project(*moved, arguments=("--base", "main"))["comparison"]["status"] == "unchanged"
    (change,) = project(*moved, "owner: ml", arguments=("--base", "main"))["comparison"]["changes"]
    assert (change["key"], change["kind"]) == ("acme:owner", "not-judged")
    shrunk = [entry.replace("nodes: 2", "nodes: 1") for entry in moved]
    (change,) = project(*shrunk, arguments=("--base", "main"))["comparison"]["changes"]
    assert (change["key"], change["kind"]) == ("pools.train.nodes", "nodes-released")
