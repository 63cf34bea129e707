"""`doctor` on a cluster that is built by hand and broken in each way."""

import pytest
import yaml

from pulumi_gpu_cluster.rehearsal import Machine, SimulatedCluster
from pulumi_gpu_cluster.rehearsal.helm import fake_charts
from running import doctor, shared

NAMESPACE = "kube-amd-gpu"
CONFIGS = f"/apis/amd.com/v1alpha1/namespaces/{NAMESPACE}/deviceconfigs"
AMD_GPU, AMD_VGPU = "feature.node.kubernetes.io/amd-gpu", "feature.node.kubernetes.io/amd-vgpu"
SKYPILOT = "skypilot.co/accelerator"
TAINT = {"key": "sku", "value": "gpu", "effect": "NoSchedule"}


def device_config(name, **spec):
    return {"apiVersion": "amd.com/v1alpha1", "kind": "DeviceConfig", "metadata": {"name": name}, "spec": spec}


def patch_device_config(cluster, **spec):
    cluster.kube.patch(f"{CONFIGS}/gpus", {"spec": spec})


def label_for_skypilot(cluster, value):
    cluster.kube.patch("/api/v1/nodes/azure", {"metadata": {"labels": {SKYPILOT: value}}})


def build_by_hand(cluster):
    """Makes every mistake on the way to working GPUs, and yields the stage and id of each while it stands."""
    cluster.add_machine(Machine("cpu"))
    cluster.add_machine(Machine("azure", taints=[TAINT], pci_id="74b5", gpus=8))
    cluster.install_chart("cert-manager", "cert-manager", {"crds": {"enabled": True}})
    values = {"crds": {"defaultCR": {"install": False}}}
    cluster.install_chart("gpu-operator-charts", NAMESPACE, values)
    driver = {"image": "example.com/driver", "version": "6.4.0"}
    cluster.kube.post(CONFIGS, device_config("gpus", selector={AMD_GPU: "true"}, driver=driver))
    yield "discovery", "untolerated-taint"
    values["node-feature-discovery"] = {"worker": {"tolerations": [TAINT]}}
    cluster.install_chart("gpu-operator-charts", NAMESPACE, values)
    yield "selector", "unmatched-selector"
    login = {"imageRegistrySecret": {"name": "registry"}}
    patch_device_config(cluster, selector={AMD_GPU: None, AMD_VGPU: "true"}, driver=login)
    yield "operator", "missing-secret"
    cluster.kube.post(f"/api/v1/namespaces/{NAMESPACE}/secrets", {"metadata": {"name": "registry"}})
    yield "operator", "plugin-disabled"
    patch_device_config(cluster, devicePlugin={})
    yield "driver", "untolerated-taint"
    patch_device_config(cluster, driver={"tolerations": [TAINT]})
    yield "driver", "driver-build-failed"
    patch_device_config(cluster, driver={"version": "6.4"})
    yield "driver", "driver-version-label"
    patch_device_config(cluster, driver={"upgradePolicy": {"enable": True, "rebootRequired": False}})
    yield "plugin", "untolerated-taint"
    patch_device_config(cluster, devicePlugin={"devicePluginTolerations": [TAINT], "nodeLabellerTolerations": [TAINT]})


@pytest.mark.usefixtures("on_the_way")
class TestAClusterBuiltByHand:
    @shared
    def cluster(cls):
        with SimulatedCluster() as running:
            yield running

    @shared
    def finds(cls, cluster, eventually):
        """Waits until these, each a stage and an id, are the only findings. Returns the first, or else the report."""

        def wait(*expected):
            class Report(dict):
                def __bool__(self):
                    return [(each["stage"], each["id"]) for each in self["findings"]] == list(expected)

            report = eventually(lambda: Report(doctor(cluster.kubeconfig_file)))
            assert report["exit"] == (1 if expected else 0)
            return next(iter(report["findings"]), report)

        return wait

    @shared
    def on_the_way(cls, cluster, finds):
        """The finding for each mistake of the build, after which the cluster is healthy."""
        findings = {cause: finds(cause) for cause in build_by_hand(cluster)}
        finds()
        return findings

    @pytest.fixture
    def skypilot_account(self, cluster):
        accounts, name = "/api/v1/namespaces/default/serviceaccounts", "skypilot-service-account"
        cluster.kube.post(accounts, {"metadata": {"name": name}})
        yield
        cluster.kube.delete(f"{accounts}/{name}")
        label_for_skypilot(cluster, None)

    def test_a_taint_that_keeps_discovery_off(self, on_the_way):
        finding = on_the_way["discovery", "untolerated-taint"]
        assert finding["nodes"] == ["azure"]
        assert "sku=gpu:NoSchedule" in finding["message"]

    def test_a_selector_that_misses_virtual_functions(self, on_the_way):
        assert AMD_VGPU in on_the_way["selector", "unmatched-selector"]["fix"]

    def test_a_missing_registry_secret(self, on_the_way):
        assert "the secret registry" in on_the_way["operator", "missing-secret"]["message"]

    def test_a_device_config_without_a_plugin(self, on_the_way):
        assert "no devicePlugin section" in on_the_way["operator", "plugin-disabled"]["message"]

    def test_a_taint_that_keeps_the_driver_off(self, on_the_way):
        assert "spec.driver.tolerations" in on_the_way["driver", "untolerated-taint"]["fix"]

    def test_a_driver_that_does_not_build(self, on_the_way):
        assert "amdgpu/6.4.0" in on_the_way["driver", "driver-build-failed"]["log"]

    def test_a_node_labelled_for_the_old_driver(self, on_the_way):
        assert on_the_way["driver", "driver-version-label"]["command"].endswith("=6.4 --overwrite")

    def test_a_taint_that_keeps_the_plugin_off(self, on_the_way):
        assert "devicePluginTolerations" in on_the_way["plugin", "untolerated-taint"]["fix"]

    def test_a_missing_skypilot_label(self, finds, skypilot_account):
        finds(("skypilot", "skypilot-label-missing"))

    def test_a_skypilot_label_in_upper_case(self, cluster, finds, skypilot_account):
        label_for_skypilot(cluster, "MI300X")
        assert finds(("skypilot", "skypilot-label-case"))["command"].endswith(f"{SKYPILOT}=mi300x --overwrite")

    def test_a_healthy_node_is_listed_as_ready(self, cluster, finds, skypilot_account):
        label_for_skypilot(cluster, "mi300x")
        (row,) = finds()["nodes"]
        assert (row["name"], row["gpus"], row["stage"]) == ("azure", {"amd.com/gpu": 8}, "ready")

    def test_two_device_configs_for_one_node(self, cluster, finds, eventually):
        kube = cluster.kube
        kube.post(CONFIGS, device_config("default", selector={AMD_VGPU: "true"}, driver={"enable": False}))
        eventually(lambda: kube.get(f"{CONFIGS}/default").get("status"))
        finding = finds(("selector", "two-device-configs"))
        kube.delete(f"{CONFIGS}/default")
        assert f"{NAMESPACE}/default and {NAMESPACE}/gpus" in finding["message"]

    def test_a_service_monitor_without_its_crd(self, cluster, finds):
        patch_device_config(
            cluster, metricsExporter={"enable": True, "prometheus": {"serviceMonitor": {"enable": True}}}
        )
        finds(("operator", "missing-service-monitor-crd"))
        monitors = fake_charts.definition("monitoring.coreos.com/v1", "ServiceMonitor")
        cluster.kube.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", monitors)
        finds()

    def test_a_plugin_that_offers_no_gpu(self, cluster, finds):
        cluster.hide_gpus("azure")
        finds(("plugin", "zero-gpus"))
        cluster.hide_gpus()
        finds()

    def test_a_kubeconfig_that_may_only_list_nodes(self, cluster, eventually, tmp_path):
        kube = cluster.kube
        rbac, name = "/apis/rbac.authorization.k8s.io/v1", {"metadata": {"name": "nodes-only"}}
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        kube.post(accounts, name)
        kube.post(
            f"{rbac}/clusterroles", name | {"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]}
        )
        subject = {"kind": "ServiceAccount", "name": "nodes-only", "namespace": "default"}
        role = {"kind": "ClusterRole", "name": "nodes-only"}
        kube.post(f"{rbac}/clusterrolebindings", name | {"roleRef": role, "subjects": [subject]})
        limited = yaml.safe_load(cluster.kubeconfig)
        limited["users"][0]["user"] = {
            "token": kube.post(f"{accounts}/nodes-only/token", {"spec": {}})["status"]["token"]
        }
        (tmp_path / "limited").write_text(yaml.safe_dump(limited))
        report = eventually(lambda: (report := doctor(tmp_path / "limited"))["nodes"] and report)
        assert (report["exit"], report["findings"]) == (3, [])
        assert report["notes"] == ["This kubeconfig lacks permission to list deviceconfigs.amd.com."]
