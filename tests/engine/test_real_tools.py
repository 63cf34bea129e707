"""What Pulumi's installer and Python language host ask of a project and of this package, with no cluster."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distributions

import pytest
import yaml

from mocks import ROOT
from pulumi_gpu_cluster.catalog.pulumi import MIN_PULUMI
from pulumi_gpu_cluster.rehearsal.engine import Engine, write_script
from pulumi_gpu_cluster.rehearsal.scratch import Scratch
from wheels import empty_wheel

PROJECT = (ROOT / "Pulumi.yaml").read_text()
UNHANDLED = "an unhandled error occurred"
PROGRAM = """
import sys, pulumi, required
from pulumi import dynamic

class Provider(dynamic.ResourceProvider):
    def create(self, props):
        return dynamic.CreateResult(f"provider ran in {sys.prefix}", {})

class Probe(dynamic.Resource): ...

pulumi.export("where", Probe(Provider(), "probe", {}).id)
"""


@pytest.fixture
def engine():
    scratch = Scratch()
    yield Engine(scratch, "http://127.0.0.1:0")
    scratch.close()


def pulumi(engine, *args, **env):
    return engine.spawn(*args, env=env).wait()


def start(engine, project):
    (engine.project / "Pulumi.yaml").write_text(project)
    pulumi(engine, "stack", "init", "test").check()


def preview(engine, program, **env):
    (engine.project / "__main__.py").write_text(program)
    return pulumi(engine, "preview", **env)


def test_only_exit_code_32_ends_without_an_unhandled_error(engine):
    start(engine, "name: test\nruntime: python\n")
    raised = preview(engine, "import pulumi; raise pulumi.RunError('too dear')")
    assert raised.exit_code and "too dear" in raised.output and UNHANDLED in raised.output
    logged = preview(engine, "import pulumi, sys; pulumi.log.error('too dear'); sys.exit(32)")
    assert logged.exit_code and "too dear" in logged.output
    assert UNHANDLED not in logged.output and "Traceback" not in logged.output


def test_the_project_refuses_an_older_cli(engine):
    assert yaml.safe_load(PROJECT)["requiredPulumiVersion"] == f">={MIN_PULUMI}"
    start(engine, f"name: test\nruntime: python\nrequiredPulumiVersion: '<{MIN_PULUMI}'\n")
    refused = preview(engine, "")
    assert refused.exit_code and f"<{MIN_PULUMI}" in refused.output


def test_an_environment_made_by_uv_needs_pip(engine):
    start(engine, PROJECT)
    uv = [sys.executable, "-m", "uv", "venv", "--quiet", "--python", sys.executable, engine.project / ".venv"]
    subprocess.run(uv, check=True)
    refused = preview(engine, "")
    assert refused.exit_code and "-m pip list --format json`: exit status 1" in refused.output


def test_new_and_install_fill_the_virtualenv_and_take_the_package_for_no_provider(engine, tmp_path):
    """pip gets this environment's packages by PYTHONPATH, and the rest as empty wheels."""
    for name in ("wheel", "setuptools", "required", "pulumi_unmarked"):
        empty_wheel(tmp_path, name, "0.1.0")
    paths = os.pathsep.join([str(ROOT / "components"), sysconfig.get_path("purelib")])
    env = {"PYTHONPATH": paths, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    for sdk in distributions():
        if (name := sdk.name.replace("_", "-")) in ("pulumi-random", "pulumi-azure-native"):
            provider = name.removeprefix("pulumi-")
            plugin = engine.project.parent / f"home/.pulumi/plugins/resource-{provider}-v{sdk.version}"
            plugin.mkdir()
            write_script(plugin / f"pulumi-resource-{provider}", "exit 1")
    template = tmp_path / "template"
    template.mkdir()
    (template / "Pulumi.yaml").write_text(f"{PROJECT}template:\n  description: A test\n")
    (template / "requirements.txt").write_text("required\n")

    pulumi(engine, "new", str(template), "--name=mine", "--stack=test", "--yes", **env).check()
    (engine.project / "__main__.py").write_text(PROGRAM)
    ran = pulumi(engine, "up", "--skip-preview", **env).check()
    assert f"provider ran in {engine.project / '.venv'}" in ran.output

    (packages,) = engine.project.glob(".venv/lib/*/site-packages")
    shutil.unpack_archive(next(tmp_path.glob("pulumi_unmarked*")), packages, "zip")
    refused = pulumi(engine, "install", "--no-dependencies", **env)
    assert refused.exit_code and "unmarked" in refused.output
