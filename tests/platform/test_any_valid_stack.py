"""Whatever the rules let through gives objects that upstream accepts, and that tolerate every taint."""

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from programs import run_stack
from pulumi_gpu_cluster.catalog.charts import AMD_RELEASES
from pulumi_gpu_cluster.catalog.gpus import MODELS
from pulumi_gpu_cluster.catalog.instances import default_instance_type
from pulumi_gpu_cluster.spec.values import value_at
from pulumi_gpu_cluster.stackfile.validation import validate
from schemas import upstream_errors
from stack_files import THOROUGH

EXAMPLES = 40 if THOROUGH else 10
TAINTS = st.lists(
    st.builds(
        "{}{}:{}".format,
        st.sampled_from(["sku", "example.com/team", "amd.com/gpu"]),
        st.sampled_from(["", "=gpu", "=a.b-c"]),
        st.sampled_from(["NoSchedule", "NoExecute", "PreferNoSchedule"]),
    ),
    max_size=3,
    unique_by=lambda taint: taint[:3],
)
NODE_AGENTS = {
    "amd-gpu": ("amd", "tolerations"),
    "gpu-operator": ("nvidia", "daemonsets.tolerations"),
    "intel-device-plugins-gpu": ("intel", "tolerations"),
    "node-feature-discovery": (None, "worker.tolerations"),
}


@st.composite
def stacks(draw):
    cloud = draw(st.sampled_from(["existing", "crusoe", "aks"]))
    offered = [model for model in MODELS.values() if cloud == "existing" or default_instance_type(cloud, model.name)]
    amd_models = [model for model in offered if model.vendor.name == "amd"]
    install = draw(st.sampled_from(["operator", "operator", "operator", "device-plugin"]))
    pools = {}
    for index in range(draw(st.integers(1, 3))):
        model = draw(st.sampled_from(offered if index else amd_models))
        pool = pools[f"p{index}"] = {"gpu": model.name, "taints": draw(TAINTS), "nodes": draw(st.integers(0, 3))}
        if model.partitions and (install == "operator" or model not in amd_models) and draw(st.booleans()):
            pool["partition"] = draw(st.sampled_from(model.partitions)).name
        pool |= {"existing": {"selector": {"rack": str(index)}}, "aks": {"spot": draw(st.booleans())}}.get(cloud, {})
    amd = {"install": install}
    if install == "operator":
        drivers = [{"registry": {"image": "docker.io/acme/driver", "username": "acme"}}, {"source": "host"}]
        amd |= {
            "operatorVersion": draw(st.sampled_from([*reversed(AMD_RELEASES)])),
            "driver": draw(st.sampled_from(drivers)),
        }
        amd |= draw(st.sampled_from([{}, {"testRunner": True}, {"metrics": {"serviceMonitor": True}}]))
    cluster = {"cloud": cloud, "preflight": False} | ({} if cloud == "existing" else {"location": "somewhere"})
    return {
        "cluster": cluster,
        "pools": pools,
        "amd": amd,
        "skypilot": False,
        "mirror": draw(st.sampled_from([{}, {"images": "m.example"}])),
    }


def tolerated(taint, tolerations):
    """Kubernetes' own rule."""
    return any(
        each["key"] == taint.key
        and each.get("effect", taint.effect) == taint.effect
        and (each["operator"] == "Exists" or each["value"] == taint.value)
        for each in tolerations or ()
    )


@settings(derandomize=True, max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=HealthCheck)
@given(stacks())
def test_any_valid_stack(upstream, config):
    spec = validate(config).spec
    assume(spec)
    run = run_stack(config)
    assert upstream_errors(run, upstream) == []

    agents = []
    for release in run.all("Release"):
        if agent := NODE_AGENTS.get(release.plain["name"]):
            pools = spec.pools_of(agent[0]) if agent[0] else spec.gpu_pools.values()
            agents += [(pool, value_at(release.plain["values"], agent[1])) for pool in pools]
    for made in run.all("DeviceConfig"):
        pool, body = spec.gpu_pools[made.plain["metadata"]["name"]], made.plain["spec"]
        assert body["selector"]["pulumi-gpu-cluster/pool"] == pool.name  # so no two overlap
        agents += [(pool, body["devicePlugin"].get(f"{part}Tolerations")) for part in ("devicePlugin", "nodeLabeller")]
        for section in ("driver", "metricsExporter", "testRunner", "configManager"):
            if value_at(body, f"{section}.enable"):
                agents.append((pool, body[section].get("tolerations") or body[section].get(f"{section}Tolerations")))
    assert {pool.name for pool, _ in agents} == set(spec.pools)
    for pool, tolerations in agents:
        assert all(tolerated(taint, tolerations) for taint in pool.node_taints if taint.effect != "PreferNoSchedule")
