"""Reads the steps of an engine run, or holds a run to them."""

# Pulumi's host for dynamic providers is handed all config, and the others follow the pools' sizes and the images.
RECORDS = ("pulumi:providers:pulumi-python", ":GpuCluster", ":BillNotice", ":DataKeeper", ":Preflight")


def touched(result):
    """Operations by resource name, less those on what only keeps records."""
    steps = ((urn.split("::")[2].rpartition("$")[2], urn.split("::")[3], op) for urn, op in result.changes.items())
    return {name: op for kind, name, op in steps if not (op == "update" and kind.endswith(RECORDS))}


def run_plan(stack, *args):
    """Saves a plan, and runs an `up` that is held to it."""
    plan, env = str(stack.directory / "plan.json"), {"PULUMI_EXPERIMENTAL": "true"}
    stack.pulumi("preview", "--save-plan", plan, *args, env=env).check()
    return stack.pulumi("up", "--skip-preview", "--plan", plan, *args, env=env).check()
