"""On an existing cluster, the nodes are someone else's: before the stack, through its edits, and after it."""

from dataclasses import replace

from pulumi_gpu_cluster.kube import NODES
from pulumi_gpu_cluster.spec.pools import POOL_LABEL
from running import shared, trying
from stack_files import edited

MANAGED = {
    "cluster": {"cloud": "existing"},
    "pools": {"train": {"gpu": "mi300x"}},
    "amd": {"driver": {"registry": {"image": "example.com/acme/driver"}}},
    "skypilot": False,
}


def pool_and_gpus(stack, name):
    node = stack.cluster.kube.get(f"{NODES}/{name}")
    return node["metadata"]["labels"].get(POOL_LABEL), node["status"]["allocatable"]["amd.com/gpu"]


def refused_preview(stack):
    result = stack.pulumi("preview")
    assert result.exit_code and "Traceback" not in result.output, result.output
    return " ".join(result.output.split())


class TestOnePool:
    @shared
    def stack(cls, rehearse_for_class):
        return rehearse_for_class(MANAGED)

    @shared
    def running(cls, stack):
        stack.up()
        return stack

    def test_a_system_that_amd_cannot_build_for_is_refused_in_the_preview(self, stack):
        machine = stack.cluster.machines["train-0"]
        stack.cluster.remove_machine("train-0")
        stack.cluster.add_machine(replace(machine, name="box", os_image="Debian GNU/Linux 12 (bookworm)"))
        try:
            assert "cannot build a driver for Debian GNU/Linux 12 (bookworm) on box" in refused_preview(stack)
            with trying(stack, {"amd.driver": {"source": "host"}}):
                stack.pulumi("preview").check()
        finally:
            stack.cluster.remove_machine("box")
            stack.cluster.add_machine(machine)

    def test_a_second_stack_is_refused_the_first_ones_nodes(self, running, rehearse):
        reusing = MANAGED | {"amd": {"install": "managed"}, "discovery": {"install": False}}
        second = rehearse(reusing | {"pools": {}}, name="second")
        second.set_secret("kubeconfig", running.cluster.kubeconfig)
        for name, said in (
            ("zeta", "already has train-0 in its pool train"),
            ("train", "already has a pool named train"),
        ):
            second.configure(reusing | {"pools": {name: {"gpu": "mi300x"}}})
            assert f"another stack {said}" in refused_preview(second)
        second.configure(reusing | {"pools": {"desk": {"gpu": "r9700"}}})
        second.pulumi("preview").check()

    def test_a_pool_is_renamed_in_one_run_and_leaves_a_node_that_boots_with_its_own_driver(self, stack, running):
        for name in ("training", "main"):  # discovery applies rules in name order, so one sorts last and one first
            stack.configure(MANAGED | {"pools": {name: {"gpu": "mi300x"}}})
            stack.pulumi("up").check()
            assert pool_and_gpus(stack, "train-0") == (name, "8")
            assert stack.cluster.blacklisted == {"train-0"}
        assert stack.up().changes == {}
        stack.destroy()
        assert not stack.cluster.blacklisted
        assert not [key for key in stack.cluster.kube.get(f"{NODES}/train-0")["metadata"]["labels"] if "kmm" in key]


def test_a_node_that_moves_between_pools_has_its_gpus_after_the_next_up(rehearse):
    pools = {name: {"gpu": "mi300x", "nodes": 2, "selector": {"example.com/use": name}} for name in ("train", "serve")}
    stack = rehearse(MANAGED | {"pools": pools})
    stack.up()
    stack.cluster.kube.patch(f"{NODES}/train-1", {"metadata": {"labels": {"example.com/use": "serve"}}})
    stack.configure(edited(stack.config, {"pools.train.nodes": 1, "pools.serve.nodes": 3}))
    stack.up()
    found = [pool_and_gpus(stack, name) for name in ("train-0", "train-1", "serve-0")]
    assert found == [("train", "8"), ("serve", "8"), ("serve", "8")]
