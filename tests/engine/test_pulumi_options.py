"""Only the engine changes resources, so Pulumi's flags and options mean what Pulumi says."""

import json
import subprocess
import sys

from running import edit, gpu_nodes, last_bill, quick, shared, trying
from steps import run_plan

PROGRAM = """
import pulumi
import pulumi_gpu_cluster as gpu
from pulumi_gpu_cluster.program import read_args

args = read_args()
renamed = pulumi.ResourceOptions(aliases=[pulumi.Alias("gpu")])

class Failing(pulumi.dynamic.ResourceProvider):
    def create(self, props):
        raise RuntimeError("before any pool")

def fail(opts):
    return [pulumi.dynamic.Resource(Failing(), "failing", {}, opts)]

"""
INLINE = """
import json, os, sys
from pulumi import automation
from pulumi_gpu_cluster.program import main

# Only the workspace knows the backend and its passphrase, and the project's folder.
env = {key: os.environ.pop(key) for key in ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE")}
options = automation.LocalWorkspaceOptions(work_dir=sys.argv[1], env_vars=env)
stack = automation.select_stack(sys.argv[2], project_name="gpu-cluster", program=main, opts=options)
print(json.dumps([stack.up().stdout, stack.preview(expect_no_changes=True).stdout]))
"""


def urn_of(stack, name):
    (urn,) = [each["urn"] for each in stack.state()["resources"] if each["urn"].endswith(f"::{name}")]
    return urn


def write_program(stack, lines):
    (stack.project / "__main__.py").write_text(PROGRAM + lines)


def assert_guarded(stack):
    """The guard against data loss finds the volume in the state."""
    with trying(stack, {"volumes": None}):
        refused = stack.pulumi("preview")
    assert refused.exit_code and "volumes.train-data: " in refused.output, refused.output


class Options:
    NODES = {"inline": 1, "planned": 1, "spare": 1, "train": 1, "wide": 3}
    SMALLER = {"pools.spare": None, "pools.wide.nodes": 2}

    @shared
    def stack(cls, rehearse_for_class):
        """A saved plan buys the first pools. What goes into a cluster can be planned only once that exists."""
        data = {"teams": {"vision": {}}, "volumes": {"train-data": {"team": "vision", "size": "1Ti"}}}
        if cls.CLOUD == "aks":
            data["amd"] = {}  # so that the stack creates a registry
        stack = rehearse_for_class(quick(cls.CLOUD, cls.NODES, **data))
        cluster_only = ("--target", "**::gpu", "--target", "**::gpu-cluster*")
        if cls.CLOUD == "crusoe":
            run_plan(stack, *cluster_only)
        else:
            stack.up(*cluster_only, "--target", "**AksRegistry**")
        run_plan(stack)
        return stack

    def test_excluded_and_untargeted_pools_stay_as_they_are(self, stack):
        with trying(stack, self.SMALLER):
            excluded = stack.up("--exclude", "**::gpu-spare*", "--exclude", "**::gpu-wide*")
            stack.up("--target", urn_of(stack, "gpu-train-ready"))
            stack.pulumi("up", "--skip-preview", "--target", urn_of(stack, "gpu"))
        assert gpu_nodes(stack) == self.NODES
        assert last_bill(excluded)[0] == self.NODES | {"system": 2}

    def test_a_protected_pool_is_not_deleted(self, stack):
        stack.pulumi("state", "protect", urn_of(stack, "gpu-spare-pool")).check()
        with trying(stack, {"pools.spare": None}):
            refused = stack.pulumi("up", "--skip-preview")
        assert refused.exit_code and "protected" in refused.output
        assert gpu_nodes(stack)["spare"] == last_bill(refused)[0]["spare"] == 1
        stack.up()

    def test_pools_that_were_deleted_or_shrunk_behind_the_engine_are_mended(self, stack):
        """As release 0.2.0 left them where a run failed, with its request as an input of the component."""
        state = stack.state()
        (component,) = [each for each in state["resources"] if each["urn"] == urn_of(stack, "gpu")]
        component["inputs"] = {"release": {"pools": {"spare": "all nodes"}, "asked": "2026-12-01T10:00:00+00:00"}}
        (file := stack.directory / "state.json").write_text(json.dumps({"version": 3, "deployment": state}))
        stack.pulumi("stack", "import", "--file", str(file)).check()
        self.delete_spare_and_shrink_wide(stack.cloud)
        assert (gpu_nodes(stack)["spare"], gpu_nodes(stack)["wide"]) == (0, 1)
        assert last_bill(run_plan(stack))[0] == self.NODES | {"system": 2}
        assert gpu_nodes(stack) == self.NODES and stack.pulumi("preview").check().changes == {}

    def test_a_saved_plan_removes_and_shrinks_pools(self, stack):
        edit(stack, {"pools.planned": None, "pools.wide.nodes": 2})
        run_plan(stack)
        assert (gpu_nodes(stack)["planned"], gpu_nodes(stack)["wide"]) == (0, 2)

    def test_an_inline_program_removes_a_pool_and_reads_the_bill(self, stack, tmp_path):
        edit(stack, {"pools.inline": None})
        command = [sys.executable, "-c", INLINE, str(stack.project), stack.stack]
        ran = subprocess.run(command, env=stack.env, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert not ran.returncode, ran.stderr
        bill = json.loads(ran.stdout)[0].rpartition("Billing now")[2]
        assert "pool train: 1" in bill and "pool inline" not in bill and not gpu_nodes(stack)["inline"]

    def test_a_rename_by_an_alias_keeps_the_guard_and_survives_a_failed_run(self, stack):
        write_program(stack, 'gpu.GpuCluster("lab", args, renamed, before_device_configs=fail)')
        before = gpu_nodes(stack)
        assert_guarded(stack)
        failed = stack.pulumi("up", "--skip-preview")
        assert failed.exit_code and last_bill(failed)[0] == before | {"system": 2}
        assert urn_of(stack, "lab") and urn_of(stack, "gpu-train-pool")
        write_program(stack, 'gpu.GpuCluster("lab", args, renamed)')
        assert set(stack.up().changes.values()) <= {"update"}
        assert gpu_nodes(stack) == before and urn_of(stack, "lab-train-pool")


class TestOnCrusoe(Options):
    CLOUD = "crusoe"

    def delete_spare_and_shrink_wide(self, cloud):
        pools = {pool["name"].rpartition("-")[0]: pool for pool in cloud.pools.values()}
        cloud.drop_pool(pools["spare"]["id"])
        pools["wide"]["count"] = 1
        for vm in pools["wide"]["instance_ids"][1:]:
            cloud.drop_vm(vm)


class TestOnAks(Options):
    CLOUD = "aks"
    test_an_inline_program_removes_a_pool_and_reads_the_bill = None  # which no cloud does differently

    def delete_spare_and_shrink_wide(self, cloud):
        pools = {pool["name"]: pool for pool in cloud.all("AgentPool")}
        cloud.delete(pools["spare"]["id"])
        pools["wide"]["tags"]["pulumi-gpu-cluster-restored"] = "2026-11-01T10:00:00+00:00"
        cloud.scale("wide", 1)

    def test_several_clusters_in_one_program_keep_to_their_own_pools(self, stack):
        """The rehearsal has one control plane, so the other two add pools to the first one's."""
        (cluster,) = stack.cloud.all("ManagedCluster")
        place = {"resourceGroup": cluster["id"].split("/")[4], "existing": cluster["name"]}
        others = f"""
first = gpu.GpuCluster("lab", args, renamed)
def borrow(name, pool, **options):
    keys = {{"cluster": {{"cloud": "aks", "aks": {place}}}, "pools": {{pool: {{"gpu": "mi300x", "nodes": 0}}}}}}
    keys |= {{"amd": {{"install": "managed"}}, "discovery": False, "skypilot": False, "mirror": args.mirror}}
    return gpu.GpuCluster(name, gpu.GpuClusterArgs(**keys), pulumi.ResourceOptions(**options))
second = borrow("lab-train", "second", depends_on=first.gates["wide"])
borrow("lab", "third", parent=pulumi.ComponentResource("acme:index:Site", "site"), depends_on=[second])
"""
        write_program(stack, others)
        before = gpu_nodes(stack)
        assert "delete" not in stack.up().changes.values()
        assert_guarded(stack)  # whose claim is named lab-train-data-claim
        again = stack.up()
        assert again.changes == {} and gpu_nodes(stack) == before
        assert again.output.count("pool train: 1") == 1 and "Removed from the file" not in again.output
