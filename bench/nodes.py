"""The gate and `doctor` against a real API server that holds nodes as large as real ones."""

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

from measuring import GPU_CLUSTER, Row, cost, growth, side_by_side

from pulumi_gpu_cluster.kube import Kube
from pulumi_gpu_cluster.rehearsal import Machine
from pulumi_gpu_cluster.rehearsal.control_plane import ControlPlane
from pulumi_gpu_cluster.rehearsal.helm import fake_charts
from pulumi_gpu_cluster.rehearsal.scratch import Scratch
from pulumi_gpu_cluster.rehearsal.simulation.kubelet import node_for
from pulumi_gpu_cluster.spec.pools import GpuPool

NAMESPACE, DRIVER = "kube-amd-gpu", "30.20.1"
CONFIGS = f"/apis/amd.com/v1alpha1/namespaces/{NAMESPACE}/deviceconfigs"
POOL = GpuPool(name="train", gpu="mi300x", cloud="crusoe")
LABELS = {
    **POOL.node_labels,
    **{f"feature.node.kubernetes.io/cpu-cpuid.FLAG{index}": "true" for index in range(120)},
    f"kmm.node.kubernetes.io/{NAMESPACE}.train.ready": "",
    f"kmm.node.kubernetes.io/version-module.{NAMESPACE}.train": DRIVER,
}
IMAGES = [{"names": [f"example.com/image-{index}@sha256:{index:064}"], "sizeBytes": 10**9} for index in range(50)]
GATE = """
import sys
from pathlib import Path
from pulumi_gpu_cluster.addons.gate import ReadinessProvider

expects = dict(pool="train", vendor="amd", resource="amd.com/gpu", devices=8, gpus=8, minNodes=int(sys.argv[2]))
ReadinessProvider().create({"kubeconfig": Path(sys.argv[1]).read_text(), "expects": expects, "timeoutSeconds": 120})
print("returned", file=sys.stderr, flush=True)
"""


def nodes(runs):
    with ExitStack() as stack:
        large, small = clusters = [_Cluster(stack, size) for size in (1000, 100)]
        gates = [partial(cost, partial(each.gate, subprocess.DEVNULL)) for each in clusters]
        yield from growth("the gate at 1,000 nodes, against 100", *side_by_side(runs, *gates))

        delays = [large.gate_delay() for _ in range(2 * runs)]
        figures = f"slowest of {len(delays)}; median {median(delays):.2f} s"
        yield Row("The gate's return after the last GPU appears, at 1,000 nodes", figures, max(delays), "s", 2)

        for cluster in clusters:
            for name in cluster.names[::10]:
                cluster.offer(name, 0)
        costs = side_by_side(runs, partial(cost, large.doctor, 1), partial(cost, small.doctor, 1))
        yield from growth("`doctor` at 1,000 nodes, against 100", *costs)
        yield Row("Peak memory of `doctor` at 1,000 nodes", "highest", max(c.megabytes for c in costs[0]), "MB", 300)


class _Cluster:
    """One pool, with its DeviceConfig and a plugin pod for each node."""

    def __init__(self, stack, size):
        self.file = ControlPlane(stack.enter_context(closing(Scratch()))).kubeconfig_file
        self.kube = kube = stack.enter_context(Kube(self.file.read_text()))
        self.names = [f"gpu-{index}" for index in range(size)]
        definition = fake_charts.definition("amd.com/v1alpha1", "DeviceConfig", "Namespaced")
        kube.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        kube.post("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(self._add_node, self.names))

        pod = {
            "metadata": {"labels": {"daemonset-name": "train"}},
            "spec": {"containers": [{"name": "a", "image": "a"}]},
        }
        plugin = {"selector": {"matchLabels": pod["metadata"]["labels"]}, "template": pod}
        daemon_sets = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
        kube.post(daemon_sets, {"metadata": {"name": "train-device-plugin"}, "spec": plugin})
        self._await(lambda: kube.get(f"{daemon_sets}/train-device-plugin")["status"]["currentNumberScheduled"] == size)
        unbound = partial(kube.get, f"/api/v1/namespaces/{NAMESPACE}/pods", fieldSelector="spec.nodeName=", limit=1)
        self._await(lambda: not unbound()["items"] and kube.get(CONFIGS))

        spec = {"selector": POOL.node_selector, "driver": {"version": DRIVER, "upgradePolicy": {"enable": True}}}
        config = {"apiVersion": "amd.com/v1alpha1", "kind": "DeviceConfig", "metadata": {"name": "train"}}
        kube.post(CONFIGS, config | {"spec": spec})
        module = {"status": "Install-Complete", "containerImage": f"example.com/driver:{DRIVER}"}
        kube.patch(f"{CONFIGS}/train/status", {"status": {"nodeModuleStatus": dict.fromkeys(self.names, module)}})

    def _add_node(self, name):
        node = node_for(Machine(name, LABELS), 0)
        node["status"]["images"] = IMAGES
        for key in ("capacity", "allocatable"):
            node["status"][key]["amd.com/gpu"] = "8"
        self.kube.post("/api/v1/nodes", node)

    def _await(self, condition):
        deadline = time.monotonic() + 600
        while not condition():
            if time.monotonic() > deadline:
                sys.exit("the control plane did not place the plugin's pods")
            time.sleep(0.5)

    def offer(self, name, count):
        gpus = {"amd.com/gpu": str(count)}
        self.kube.patch(f"/api/v1/nodes/{name}/status", {"status": {"capacity": gpus, "allocatable": gpus}})

    def gate(self, progress):
        command = [sys.executable, "-c", GATE, self.file, str(len(self.names))]
        return subprocess.Popen(command, stderr=progress, text=True)

    def doctor(self):
        return subprocess.Popen([GPU_CLUSTER, "doctor", "--kubeconfig", self.file], stdout=subprocess.DEVNULL)

    def gate_delay(self):
        self.offer(self.names[-1], 0)
        with self.gate(subprocess.PIPE) as gate:
            gate.stderr.readline()
            time.sleep(random.uniform(0, 1))  # any moment in the gate's cycle
            appeared = time.perf_counter()
            self.offer(self.names[-1], 8)
            if "returned\n" not in gate.stderr:
                sys.exit("the gate did not pass")
            return time.perf_counter() - appeared
