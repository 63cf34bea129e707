import pytest

from pulumi_gpu_cluster.rehearsal.tools.conda import conda_env


@pytest.fixture(scope="session")
def torch_python():
    return conda_env("torch", ["python=3.12", "pytorch-cpu=2.7.1", "torchvision=0.22"]) / "bin" / "python"
