"""A volume's provider, and the test of a pair of nodes, against the real API server, with no engine."""

import pytest

from pulumi_gpu_cluster.addons.acceptance import run as acceptance_run
from pulumi_gpu_cluster.addons.acceptance.plan import Plan
from pulumi_gpu_cluster.addons.volumes.provider import VolumeClaimProvider
from pulumi_gpu_cluster.errors import Refusal
from pulumi_gpu_cluster.rehearsal import Machine, PodOutcome, SimulatedCluster
from pulumi_gpu_cluster.rehearsal.simulation.storage_driver import Driver, DriverError
from running import shared

CLAIMS, VOLUMES = "/api/v1/namespaces/default/persistentvolumeclaims", "/api/v1/persistentvolumes"
PROVIDER = VolumeClaimProvider()


class Broken(Driver):
    def create(self, claim, gib, parameters):
        raise DriverError("the quota is spent")


class TestAClaim:
    @shared
    def cluster(cls):
        with SimulatedCluster() as cluster:
            cluster.add_machine(Machine("cpu"))
            for name in ("shared", "other"):
                cluster.add_storage_class(name)
            cluster.add_storage_class("lazy", volumeBindingMode="WaitForFirstConsumer")
            cluster.add_csi_driver("broken.example.com", Broken())
            cluster.add_storage_class("broken", "broken.example.com")
            yield cluster

    @pytest.fixture
    def props(self, cluster):
        def make(name, owner="us", deletes=True, seconds=30, **claim):
            claim = {"name": name, "namespace": "default", "storageClass": "shared", "gib": 10, "keep": False} | claim
            given = {"owner": owner, "deletes": deletes, "seconds": seconds, "removal": "", "cloudDeletes": False}
            return given | {"kubeconfig": cluster.kubeconfig, "claim": claim}

        return make

    @pytest.fixture
    def warnings(self, monkeypatch):
        said = []
        monkeypatch.setattr("pulumi.log.warn", said.append)
        return said

    def volume_of(self, cluster, name):
        return f"{VOLUMES}/{cluster.kube.get(f'{CLAIMS}/{name}')['spec']['volumeName']}"

    @pytest.mark.parametrize("edit", [{"gib": 9}, {"namespace": "kube-public"}, {"storageClass": "other"}])
    def test_an_edit_that_would_lose_data_is_refused_in_the_preview(self, props, edit):
        stored = PROVIDER.create(props("edited")).outs
        for step in (PROVIDER.diff, PROVIDER.update):
            with pytest.raises(Refusal, match="would lose the data of default/edited"):
                step("edited", stored, props("edited", **edit))

    def test_one_that_was_deleted_by_hand_is_made_again_as_edited(self, cluster, props, warnings, eventually):
        stored = PROVIDER.create(props("gone")).outs
        assert not PROVIDER.diff("gone", stored, props("gone")).changes
        cluster.kube.delete(f"{CLAIMS}/gone")
        eventually(lambda: not cluster.kube.get(f"{CLAIMS}/gone"))
        assert PROVIDER.diff("gone", stored, props("gone")).changes
        PROVIDER.update("gone", stored, props("gone", gib=5))
        assert cluster.kube.get(f"{CLAIMS}/gone")["status"]["capacity"] == {"storage": "5Gi"}
        assert "a new, empty one" in warnings[0]

    def test_anothers_claim_is_not_taken_over(self, props):
        PROVIDER.create(props("theirs", owner="them"))
        with pytest.raises(Refusal, match="that this stack did not make"):
            PROVIDER.create(props("theirs"))

    def test_a_class_that_cannot_serve_fails_with_its_cause(self, props):
        with pytest.raises(Refusal, match="has no class absent"):
            PROVIDER.create(props("absent", storageClass="absent"))
        with pytest.raises(Refusal, match="the quota is spent"):
            PROVIDER.create(props("broken", storageClass="broken", seconds=4))

    def test_a_class_that_waits_for_a_pod_is_not_waited_for(self, cluster, props):
        PROVIDER.create(props("lazy", storageClass="lazy"))
        assert cluster.kube.get(f"{CLAIMS}/lazy")["status"]["phase"] == "Pending"

    def test_delete_takes_the_storage_and_the_pods_that_hold_it(self, cluster, props, warnings, eventually):
        stored = PROVIDER.create(props("held")).outs
        volume, pods = self.volume_of(cluster, "held"), "/api/v1/namespaces/default/pods"
        mount = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "held"}}]}
        for name, spec in (("holder", mount), ("other", {})):
            spec |= {"containers": [{"name": "main", "image": "any"}], "nodeName": "cpu"}
            cluster.kube.post(pods, {"metadata": {"name": name}, "spec": spec})
        PROVIDER.delete("held", stored)
        assert [pod["metadata"]["name"] for pod in cluster.kube.list(pods)] == ["other"]
        assert not cluster.kube.get(volume) and not warnings

    @pytest.mark.parametrize(("name", "settings"), [("kept", {"keep": True}), ("alone", {"deletes": False})])
    def test_delete_leaves_and_names_one_that_is_kept_or_unguarded(self, cluster, props, warnings, name, settings):
        stored = PROVIDER.update(name, PROVIDER.create(props(name)).outs, props(name, **settings)).outs
        policy = cluster.kube.get(self.volume_of(cluster, name))["spec"]["persistentVolumeReclaimPolicy"]
        assert policy == ("Retain" if name == "kept" else "Delete")
        PROVIDER.delete(name, stored)
        assert "deletionTimestamp" not in cluster.kube.get(f"{CLAIMS}/{name}")["metadata"]
        assert f"volumes.{name} (10Gi) stays and bills" in warnings[0]

    def test_delete_goes_on_without_the_api_server(self, cluster, props, warnings):
        stored = props("unreachable")
        PROVIDER.delete("unreachable", stored | {"kubeconfig": "clusters: []"})
        assert "volumes.unreachable (10Gi) may bill on" in warnings[0]

    def test_a_pair_of_nodes_that_falls_back_to_tcp_fails_acceptance(self, cluster, monkeypatch, eventually):
        monkeypatch.setattr(acceptance_run, "POLL_SECONDS", 0.1)
        devices, tested = {"example.com/gpu": "8", "rdma/ib": "8"}, {}
        facts = {"pool": "p", "namespace": "kube-public", "selector": {}, "resource": "example.com/gpu", "image": "a"}
        plan = Plan(**facts, fewest_nodes=2, devices=8, smoke=True, floor_gbps=304, triggers={})
        fabric = {"resource": "rdma/ib", "count": 8, "capabilities": ["IPC_LOCK"], "env": {}}

        def accept(*new, on_tcp=None):
            def outcome(pod):
                node = tested[pod["metadata"]["uid"]] = pod["spec"]["nodeName"]
                if node == on_tcp:
                    return PodOutcome(exit_code=1, message="FAIL: network IB not found")
                return PodOutcome() if on_tcp else PodOutcome(exit_code=0, message="PASS: pair")

            for name in new:
                cluster.add_machine(Machine(name))
                cluster.kube.patch(f"/api/v1/nodes/{name}/status", {"status": {"allocatable": devices}})
            cluster.script_pods("acceptance-", PodOutcome(exit_code=0, message="PASS: alone"))
            cluster.script_pods("acceptance-pair-", outcome)
            tested.clear()
            return acceptance_run.accept(cluster.kube, plan, 60, fabric)

        with pytest.raises(Refusal, match="1 of 1 pairs of nodes failed\n  a and b: rccl: FAIL: network IB not found"):
            accept("a", "b", on_tcp="b")
        eventually(lambda: not list(cluster.kube.list(plan.pods, fieldSelector="status.phase=Running")))
        assert accept() == {node: ["PASS: alone", "PASS: pair"] for node in "ab"}
        assert accept() and not tested
        assert accept("c")["c"] == ["PASS: alone", "PASS: pair"] and len(tested) == 2
