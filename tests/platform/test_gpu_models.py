import json

import pytest

from pulumi_gpu_cluster.catalog.gpus import AMD_DETECTION, AMD_GPU_LABEL, AMD_VGPU_LABEL
from pulumi_gpu_cluster.spec.pool_spec import PoolSpec
from pulumi_gpu_cluster.spec.pools import GpuPool
from pulumi_gpu_cluster.stackfile.reading import check_content
from stack_files import AKS, stack_text

EXISTING = "cluster: {cloud: existing, kubeconfigFile: lab.kubeconfig}"


def validated(pool, cluster=EXISTING, amd=""):
    lines = cluster, f"pools: {{p: {{{pool}}}}}", f"amd: {{driver: {{source: host}}, {amd}}}", "skypilot: false"
    return check_content(stack_text(*lines).encode())


def about_the_pool(found):
    return [problem for problem in found.problems if problem.key.startswith("pools.")]


def test_every_device_in_amds_rule_is_known(upstream):
    labels = json.loads((upstream / "amd/pci-labels.json").read_text())["v1.5.1"]
    assert set(AMD_DETECTION) == {*labels[AMD_GPU_LABEL], *labels[AMD_VGPU_LABEL]}


@pytest.mark.parametrize(
    ("pool", "offer"),
    [
        ("gpu: mi308x, partition: cpx-nps1", (32, "amd.com/cpx_nps1", 48)),
        ("gpu: mi300a, partition: tpx-nps1", (12, "amd.com/tpx_nps1", 42)),
        ("gpu: AMD Instinct MI350X", (8, "amd.com/gpu", 288)),
        ("gpu: Radeon AI PRO R9700, gpusPerNode: 8", (8, "amd.com/gpu", 32)),
        ("gpu: v620, pciId: 73ae, vramGb: 8", (1, "amd.com/gpu", 8)),
        ("gpu: mi300x, pciId: 74a9", (8, "amd.com/gpu", 192)),
        ("gpu: Radeon Pro W7700, vendor: AMD, vramGb: 16, pciId: 7470, gpusPerNode: 2", (2, "amd.com/gpu", 16)),
        ("gpu: L40S, vendor: nvidia, vramGb: 48, pciId: 26B9", (1, "nvidia.com/gpu", 48)),
    ],
)
def test_what_a_node_offers(pool, offer):
    found = validated(pool)
    placed = found.spec.gpu_pools["p"]
    assert (placed.devices_per_node, placed.resource, placed.vram_gb) == offer
    assert about_the_pool(found) == []


def test_a_program_describes_a_model_with_the_files_keys():
    facts = {"gpu": "L40S", "vendor": "nvidia", "vram_gb": 48, "pci_id": "26b9"}
    for pool in (GpuPool(name="p", **facts), GpuPool(name="p", **dict(PoolSpec(**facts)))):
        assert (pool.vendor.pci_id, pool.vram_gb, pool.pci_ids, pool.accelerator) == ("10de", 48, ("26b9",), "L40S")


@pytest.mark.parametrize(
    ("pool", "key", "words"),
    [
        ("gpu: mi3000x", "gpu", "did you mean mi300x? or describe it with vendor, vramGb and pciId"),
        ("gpu: l40s, vendor: nvidia", "vramGb", "add vramGb and pciId"),
        ("gpu: l40s, vramGb: 48, pciId: 26b9", "vendor", "add vendor"),
        ("gpu: l40s, vendor: nvdia, vramGb: 48, pciId: 26b9", "vendor", "did you mean nvidia?"),
        ("gpu: l40s, vendor: nvidia, vramGb: 48GB, pciId: 26b9", "vramGb", "whole number"),
        ("gpu: a/b, vendor: nvidia, vramGb: 48, pciId: 26b9", "gpu", "letters"),
        ("gpu: l40s, vendor: nvidia, vramGb: 48, pciId: 26b9, partition: 1g.5gb", "partition", "cannot be partitioned"),
        ("gpu: mi300x, vendor: nvidia", "vendor", "made by amd"),
        ("gpu: mi300x, vramGb: 96, partition: cpx-nps4", "vramGb", "only a whole MI300X"),
    ],
)
def test_a_faulty_description_gets_one_error(pool, key, words):
    (problem,) = about_the_pool(validated(pool))
    assert (problem.key, problem.warning) == (f"pools.p.{key}", False)
    assert words in str(problem)


@pytest.mark.parametrize(
    ("pool", "cluster", "key", "words"),
    [
        ("gpu: mi300x, pciId: 74a2, partition: cpx-nps1", EXISTING, "pciId", "write `gpu: mi308x`"),
        ("gpu: h100, pciId: '2335'", EXISTING, "pciId", "H200 (141 GB)"),
        ("gpu: mine, vendor: amd, vramGb: 16, pciId: '7551'", EXISTING, "pciId", "write `gpu: r9700`"),
        ("gpu: mi300x, pciId: 74a1", AKS, "pciId", "show 74b5 or 74bd"),
        ("gpu: mi300x, vramGb: 1536", EXISTING, "vramGb", "only 192 GB"),
    ],
)
def test_another_models_facts_are_warned_of(pool, cluster, key, words):
    found = validated(pool, cluster)
    (problem,) = about_the_pool(found)
    assert found.spec
    assert problem.key == f"pools.p.{key}"
    assert words in str(problem)


@pytest.mark.parametrize(
    ("pool", "pci_ids", "label"),
    [
        ({"gpu": "mi300x"}, ("74a1", "74b5", "74bd"), None),
        ({"gpu": "mi250"}, ("740c",), AMD_GPU_LABEL),
        ({"gpu": "mi300x", "pci_id": "74a2"}, ("74a2",), None),
        ({"gpu": "mi300x", "pci_id": "74a5"}, ("74a5",), AMD_GPU_LABEL),
    ],
)
def test_a_released_pool_selects_the_nodes_that_it_did(pool, pci_ids, label):
    placed = GpuPool(name="p", **pool)
    assert (placed.pci_ids, placed.detection_label) == (pci_ids, label)
