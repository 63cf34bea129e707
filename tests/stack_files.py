"""Stack files as people write them, for the tests of reading, checking and comparing."""

import copy
import os
import textwrap
from pathlib import Path

from pulumi_gpu_cluster.stackfile.reading import check_content

ROOT = Path(__file__).parents[1]
SHIPPED = sorted((ROOT / "stacks").glob("Pulumi.*.yaml"))
THOROUGH = bool(os.environ.get("GPU_CLUSTER_THOROUGH"))
"""Whether the searches for faulty stacks take their full width, as in `make test-all`."""
AKS = "cluster: {cloud: aks, location: eastus2}"


def stack_text(*entries):
    """Entries under `config:`, so the first is on line 2. Pulumi adds the project's prefix to keys that lack one."""
    return "config:\n" + "".join(textwrap.indent(textwrap.dedent(entry).strip("\n"), "  ") + "\n" for entry in entries)


def pool(settings):
    """On line 3 of an AKS stack."""
    return stack_text(AKS, f"pools: {{train: {{gpu: mi300x, {settings}}}}}")


def result_for(text):
    return check_content(text.encode() if isinstance(text, str) else text)


def errors(text):
    return [problem for problem in result_for(text).problems if not problem.warning]


def spec_of(text):
    assert errors(text) == []
    return result_for(text).spec


def edited(config, edits):
    """A copy with each dotted key set to its value; None removes the key."""
    config = copy.deepcopy(config)
    for dotted, value in edits.items():
        *parents, last = dotted.split(".")
        node = config
        for key in parents:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[last] = copy.deepcopy(value)
        if value is None:
            del node[last]
    return config
