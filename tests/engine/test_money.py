"""Whatever else fails, unwanted nodes go, and the run says what still bills."""

import pytest
import yaml

from crusoe_stacks import recover
from pulumi_gpu_cluster.kube import refuses_credentials
from running import begins, interrupted, last_bill, quick

CLOUDS = pytest.mark.parametrize("cloud", ["crusoe", "aks"])
JOB = {"workerSizes": {"one": {"pool": "train"}}, "jobs": {"probe": {"size": "one", "command": "true", "wait": True}}}


def failed_up(stack, config, *args):
    stack.configure(config)
    result = stack.pulumi("up", "--skip-preview", *args)
    assert result.exit_code and "Traceback" not in result.output, result.output
    return result


@CLOUDS
def test_one_ctrl_c_ends_a_first_up_which_leaves_a_kubeconfig_and_the_bill(rehearse, cloud):
    stack = rehearse(quick(cloud, {"train": 2}, **JOB))
    stack.cluster.hide_gpus(pool="train")
    result = interrupted(stack, begins("gpu-train-ready"))
    assert result.exit_code and "stopped waiting" in result.output
    assert last_bill(result)[0] == {"system": 2, "train": 2}
    assert not stack.state().get("pending_operations")
    assert "clusters" in stack.outputs()["kubeconfig"]


def test_a_failed_chart_leaves_a_kubeconfig_and_bills_no_gpu(rehearse):
    stack = rehearse("crusoe-dev")
    stack.charts.broken.add("gpu-operator-charts")
    nodes, statement = last_bill(failed_up(stack, stack.config))
    assert nodes == {"system": 2} and "$0.42 an hour" in statement
    assert "clusters" in stack.outputs()["kubeconfig"]


def test_a_destroy_with_expired_credentials_says_how_to_go_on(rehearse, eventually):
    stack = rehearse("existing")
    stack.configure(stack.config | JOB)
    kube, path = stack.cluster.kube, "/api/v1/namespaces/default/serviceaccounts"
    kube.post(path, {"metadata": {"name": "deployer"}})
    binding = {
        "metadata": {"name": "deployer"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": "default"}],
    }
    kube.post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
    config = yaml.safe_load(stack.cluster.kubeconfig)
    config["users"][0]["user"] = {"token": kube.post(f"{path}/deployer/token", {})["status"]["token"]}
    stack.set_secret("kubeconfig", expiring := yaml.safe_dump(config))
    stack.up()

    kube.delete(f"{path}/deployer")
    eventually(lambda: refuses_credentials(expiring))
    assert "give working ones with `--kubeconfig FILE`" in recover(stack).stdout
    stack.set_secret("kubeconfig", stack.cluster.kubeconfig)
    refused = stack.pulumi("destroy", "--skip-preview")
    assert refused.exit_code and "run `gpu-cluster recover`" in refused.output
    recovered = recover(stack)
    assert not recovered.returncode, recovered.stdout
    stack.destroy()
    assert not stack.cloud.inventory()
