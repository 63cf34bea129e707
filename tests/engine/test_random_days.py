"""Random edits, slips, failures and interrupts. None loses a byte, runs a job twice or leaves a bill unnamed.

GPU_CLUSTER_SEEDS=1,2,3 tries other sequences.
"""

import os
import random
from contextlib import suppress

import pytest

from crusoe_stacks import recover
from pulumi_gpu_cluster.clouds.aks.arm import is_busy
from pulumi_gpu_cluster.kube import KubeError, uid_of
from pulumi_gpu_cluster.rehearsal import PodOutcome
from running import (
    GIVE_UP_DATA,
    add_claim,
    claims,
    gpu_nodes,
    interrupted,
    last_bill,
    member_of,
    namespaces,
    quick,
    storage_of,
    stored_gib,
)
from stack_files import edited

SEEDS = [int(seed) for seed in os.environ.get("GPU_CLUSTER_SEEDS", "1").split(",")]
POOLS, TEAMS = ["a", "b", "c", "d"], ["vision", "speech", "robots"]
TROUBLES = ["gate", "job", "typo", "cloud", "interrupt", "refresh", "recover", "move", "replace", "exclude", "destroy"]
CLAIMS, JOBS = "/api/v1/namespaces/core/persistentvolumeclaims", "/apis/batch/v1/namespaces/core/jobs"
WORK = {
    "volumes": {name: {"team": "core", "size": "1Ti"} for name in ("ckpt", "extra")},
    "jobs": {"once": {"size": "one", "team": "core", "command": "train", "volumes": {"ckpt": "/ckpt"}}},
}


def pool_edit(rng, config):
    name, free = rng.choice([*config["pools"]] or POOLS), [each for each in POOLS if each not in config["pools"]]
    resized = {f"pools.{name}": {"gpu": "mi300x", "nodes": rng.randint(0, 3)}}
    added = {f"pools.{rng.choice(free)}": {"gpu": "mi300x", "nodes": 1}} if free else {}
    return rng.choice([resized, added, {f"pools.{name}": None}, added | {f"pools.{name}": None}])


def with_work(config):
    """Points the job's size and its team at a pool that has nodes."""
    pool = next((name for name, each in sorted(config["pools"].items()) if each["nodes"]), None)
    if not pool:
        return with_work(edited(config, {"pools.a": {"gpu": "mi300x", "nodes": 1}}))
    return edited(config, {"workerSizes.one.pool": pool, "teams.core": {"members": {}, "gpus": {pool: 8}}})


def slip(rng, stack, config):
    """A member deletes all that they can, or an administrator deletes a volume's claim. Returns the next edit."""
    if rng.random() < 0.5:
        member = member_of(stack, "core")
        for everything in (JOBS, CLAIMS):
            with suppress(KubeError):
                member.delete(everything, propagationPolicy="Background")
        return {}
    name = rng.choice([*config["volumes"]])
    stack.cluster.kube.delete(f"{CLAIMS}/{name}")
    return {"volumes.extra": None} if name == "extra" else {}


def team_edit(rng, stack):
    name, other = rng.sample(TEAMS, 2)
    team = {"createNamespace": rng.random() < 0.6 or name not in namespaces(stack)}
    return rng.choice(
        [{f"teams.{name}": team}, {f"teams.{name}": None, f"teams.{other}": {}}, {"skypilot": rng.random() < 0.5}]
    )


def run_with(trouble, rng, stack, config):
    pool = rng.choice([*config["pools"]] or POOLS)
    job = {"jobs.probe": {"size": "one", "command": str(rng.random()), "wait": True}}
    edits = {
        "gate": {"gate.timeoutSeconds": 1},
        "job": job,
        "typo": {"pool": {}},
        "move": {"cluster.name": "elsewhere"},
    }
    stack.configure(edited(config, edits.get(trouble, {})))
    stack.cluster.hide_gpus(pool=pool if trouble == "gate" else "")
    if trouble == "cloud" and hasattr(stack.cloud, "fail"):
        stack.cloud.fail("(POST|PATCH|DELETE) .*nodepools", 400)
    elif trouble == "cloud":
        stack.cloud.endpoint.faults = {name: [403] for name in POOLS}
    if trouble == "recover":
        assert not recover(stack).returncode
    if trouble == "interrupt":
        changes = iter(range(rng.randint(0, 4), -99, -1))
        return interrupted(stack, lambda event: is_change(event) and next(changes) <= 0)
    if trouble == "destroy":
        return stack.pulumi("destroy", "--skip-preview")
    leaving = [
        f"--exclude=**::gpu-{name}{rest}" for name in POOLS if name not in config["pools"] for rest in ("", "-*")
    ]
    flags = {"refresh": ["--refresh"], "replace": ["--replace=**:VolumeClaim::*"], "exclude": leaving}
    return stack.pulumi("up", "--skip-preview", *flags.get(trouble, ()))


def is_change(event):
    return event.get("resourcePreEvent", {}).get("metadata", {}).get("op", "same") != "same"


def settle(cloud, eventually):
    """Lets the cloud finish what it has accepted, and ends the staged faults."""
    if hasattr(cloud, "fail"):
        cloud.await_operations()
        cloud.faults.clear()
    else:
        eventually(lambda: not is_busy(cloud.all("ManagedCluster")[0]))
        cloud.endpoint.faults.clear()


def assert_storage_is_mounted_or_named(stack, config, storage, result):
    for name, handle in storage.items():
        if name in config["volumes"]:
            assert storage_of(stack, "core", name) == handle
        else:
            assert handle in result.output, f"{name} is not named:\n{result.output}"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cloud", ["crusoe", "aks"])
def test_no_byte_is_lost_no_job_runs_twice_and_nothing_bills_unnamed(rehearse, eventually, cloud, seed):
    rng, runs = random.Random(f"{cloud}{seed}"), set()
    config = with_work(quick(cloud, {"a": 2, "b": 1}, teams={"vision": {}, "speech": {}}, skypilot=True, **WORK))
    stack = rehearse(config)
    stack.cluster.script_pods("probe", PodOutcome(exit_code=1))
    stack.cluster.script_pods("once", lambda pod: runs.add(uid_of(pod)))
    stack.up()
    eventually(lambda: all(job["status"].get("succeeded") for job in stack.cluster.kube.list(JOBS)))
    own_claims = {add_claim(stack, "vision")["uid"]}
    storage = {name: storage_of(stack, "core", name) for name in config["volumes"]}

    for trouble in rng.sample(TROUBLES, len(TROUBLES)):
        homes = sorted(namespaces(stack) & {*TEAMS, "skypilot-tasks"})
        own_claims |= {add_claim(stack, name)["uid"] for name in homes if rng.random() < 0.2}
        before = gpu_nodes(stack)
        config = edited(config, {f"pools.{rng.choice([*config['pools']])}": None} if trouble == "exclude" else {})
        config = with_work(edited(edited(config, pool_edit(rng, config)), team_edit(rng, stack)))
        config = edited(config, slip(rng, stack, config) if rng.random() < 0.5 else {})
        result = run_with(trouble, rng, stack, config)
        settle(stack.cloud, eventually)

        story = f"{trouble}: {config}\n{result.output}"
        assert claims(stack) >= own_claims and stored_gib(stack) == dict.fromkeys(storage.values(), 1024), story
        assert len(runs) == 1 and "Traceback" not in result.output, story
        wanted = {name: pool["nodes"] for name, pool in config["pools"].items() if pool["nodes"]}
        if trouble == "destroy":
            assert result.exit_code and not gpu_nodes(stack), story
            assert "The GPU pools are gone, and the cluster stays. Billing now: $" in result.output, story
        elif result.exit_code:
            named = last_bill(result)[0]
            assert all(count <= named.get(name, 0) for name, count in gpu_nodes(stack).items()), story
        else:
            left = {
                name: count for name, count in before.items() if trouble == "exclude" and name not in config["pools"]
            }
            assert gpu_nodes(stack) == wanted | left, story
            assert_storage_is_mounted_or_named(stack, config, storage, result)
        assert trouble not in ("refresh", "recover", "replace", "exclude") or not result.exit_code, story

    stack.configure(config)
    stack.cluster.hide_gpus()
    assert_storage_is_mounted_or_named(stack, config, storage, stack.up())
    assert claims(stack) >= own_claims and gpu_nodes(stack) == wanted and len(runs) == 1
    destroyed = stack.pulumi("destroy", "--skip-preview", env=GIVE_UP_DATA).check()
    assert_storage_is_mounted_or_named(stack, {"volumes": {}}, storage, destroyed)
    assert stack.cloud.billed() == {"GiB of shared storage": 2048}
