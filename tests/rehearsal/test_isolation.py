"""A rehearsal reaches nothing of its user's, and its proofs can fail."""

import json
import socket
from types import SimpleNamespace

import psutil
import pytest

from pulumi_gpu_cluster.errors import Refusal
from pulumi_gpu_cluster.rehearsal import Rehearsal, proofs
from pulumi_gpu_cluster.rehearsal.tools import cache, toolchain

pytestmark = pytest.mark.engine

STACK = """
encryptionsalt: v1:users-own-salt
config:
  gpu-cluster:cluster: {cloud: existing, kubeconfigFile: users-own-kubeconfig, context: users-own-context}
  gpu-cluster:pools: {train: {gpu: mi300x}}
  gpu-cluster:amd: {driver: {registry: {image: example.com/driver, username: acme}}}
  gpu-cluster:registryPassword: {secure: "v1:users-own-ciphertext"}
"""
PROGRAM = """
import os, pathlib, urllib.request, uuid
import pulumi, pulumi_kubernetes as k8s

config = pulumi.Config()
if config.get_object("skypilot") == {"enabled": False}:
    raise pulumi.RunError("refused in plain words")
try:
    urllib.request.urlopen(pathlib.Path("elsewhere").read_text(), timeout=5)
except OSError as error:
    pulumi.export("outbound", str(error))
pulumi.export("environment", dict(os.environ))
pulumi.export("home", os.listdir(pathlib.Path.home()))
pulumi.export("password", config.require_secret("registryPassword"))
options = pulumi.ResourceOptions(provider=k8s.Provider("cluster", kubeconfig=config.require_secret("kubeconfig")))
protected = options.merge(pulumi.ResourceOptions(protect=True))
k8s.core.v1.ConfigMap("restless", metadata={"labels": {"now": uuid.uuid4().hex}}, opts=protected)
repository = {"repo": config.get_object("mirror")["charts"]}
k8s.helm.v3.Release("chart", chart="cert-manager", version="v1.21.1", repository_opts=repository, opts=options)
"""


@pytest.fixture
def elsewhere():
    """A server that the rehearsal takes for another host, since only 127.0.0.1 bypasses its proxy."""
    try:
        server = socket.create_server(("127.0.0.2", 0))
    except OSError:
        pytest.skip("this system has only one loopback address")
    with server:
        server.setblocking(False)
        yield server


def test_a_rehearsal_is_sealed_off_and_its_proofs_can_fail(tmp_path, monkeypatch, elsewhere):
    toolchain.prepare()
    home = tmp_path / "users-own-home"
    (home / ".crusoe").mkdir(parents=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.cache_directory().parent))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PULUMI_BACKEND_URL", home.as_uri())
    for name in ("CRUSOE_SECRET_KEY", "ARM_CLIENT_SECRET", "PULUMI_ACCESS_TOKEN", "KUBECONFIG", "UNHEARD_OF_TOKEN"):
        monkeypatch.setenv(name, "users-own-value")
    file = tmp_path / "Pulumi.prod.yaml"
    file.write_text(STACK)
    (tmp_path / "__main__.py").write_text(PROGRAM)
    (tmp_path / "elsewhere").write_text("http://{}:{}".format(*elsewhere.getsockname()))

    with Rehearsal(file, program=tmp_path) as rehearsal:
        rehearsal.charts.broken.add("cert-manager")
        failed = rehearsal.pulumi("up", "--skip-preview")
        assert failed.exit_code != 0
        assert "Broken On Purpose" in failed.output
        rehearsal.charts.broken.clear()
        rehearsal.up()

        seen = rehearsal.outputs()
        assert "users-own" not in json.dumps(seen) + (rehearsal.project / "Pulumi.prod.yaml").read_text()
        assert ".crusoe" not in seen["home"]
        assert seen["password"] == "rehearsal-registry-password"
        assert "refused" in seen["outbound"]
        with pytest.raises(BlockingIOError):
            elsewhere.accept()
        sockets = [each for child in psutil.Process().children(recursive=True) for each in child.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

        with pytest.raises(Refusal, match=r"(?s)second `pulumi up` made changes.*restless"):
            proofs.second_up_changes_nothing(rehearsal)
        with pytest.raises(Refusal, match=r"pools\.train: no node took a pod that asks for 8 amd\.com/gpu"):
            proofs.schedule_whole_node(rehearsal.cluster.kube, rehearsal.spec.gpu_pools["train"], seconds=0.5)

        rehearsal.configure(rehearsal.config | {"skypilot": {"enabled": False}})
        refused = rehearsal.pulumi("preview")
        assert refused.exit_code != 0
        assert "error: refused in plain words" in refused.output
        assert "Traceback" not in refused.output

        rehearsal.cloud = SimpleNamespace(inventory=lambda: ["a forgotten disk"])
        with pytest.raises(Refusal, match=r"left these billing: .*a forgotten disk"):
            proofs.destroy_leaves_nothing(rehearsal)
        assert not rehearsal.state()["resources"], "the protected resource went too"

    assert file.read_text() == STACK
    assert [path.name for path in home.rglob("*")] == [".crusoe"]
    assert not rehearsal.directory.exists()
