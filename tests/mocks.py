"""`pulumi_gpu_cluster.testing`, and the shipped stacks to run on it."""

from pathlib import Path

from pulumi_gpu_cluster import testing
from pulumi_gpu_cluster.stackfile.reading import read_stack_file
from pulumi_gpu_cluster.testing import dummies

ROOT = Path(__file__).parent.parent
STACKS = sorted(path.name.split(".")[1] for path in (ROOT / "stacks").glob("Pulumi.*.yaml"))
KUBECONFIG = dummies.kubeconfig()


def stack_config(name):
    return read_stack_file((ROOT / "stacks" / f"Pulumi.{name}.yaml").read_bytes()).config


def run_program(program, outputs=None, invoke=None, **options):
    """A `kubeconfigFile` is read, since these tests write their own."""
    return testing.run_program(program, outputs=outputs, invoke=invoke, read_kubeconfig_file=True, **options)
