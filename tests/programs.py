"""Runs a whole stack's config on mocks, for any cloud."""

import json
from functools import cache

from mocks import KUBECONFIG, run_program
from pulumi_gpu_cluster import GpuCluster, GpuClusterArgs
from pulumi_gpu_cluster.testing.dummies import PASSWORD


def run_stack(config):
    """Tests that give the same config share one run, so they may not change it."""
    return _run(json.dumps(config))


@cache
def _run(text):
    """With the secrets that the config needs, in plain text, to show that the components make them secret."""
    config = json.loads(text)
    secrets, named = {}, config.get("secrets", {})
    if config["cluster"]["cloud"] == "existing" and "kubeconfigFile" not in config["cluster"]:
        secrets["kubeconfig"] = KUBECONFIG
    if "registry" in config.get("amd", {}).get("driver", {}):
        secrets["registry_password"] = PASSWORD
    secrets["secrets"] = {name: value if isinstance(value, str) else PASSWORD for name, value in named.items()}
    return run_program(lambda: GpuCluster("gpu", GpuClusterArgs(**config | secrets)).outputs)
