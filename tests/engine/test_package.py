"""The package as users get it: installed outside the checkout, from a wheel and from a git URL."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from mocks import ROOT

UV = [sys.executable, "-m", "uv"]
GUARD = """
import sys

def guard(event, arguments):
    if event == "open" and str(arguments[0]).startswith({root!r}):
        raise RuntimeError(f"read from the checkout: {{arguments[0]}}")

sys.addaudithook(guard)
"""


def run(*command, cwd, fails=False):
    done = subprocess.run(list(map(str, command)), cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """A user's folder, with an empty environment and copies of the stack files and examples."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for folder in ("stacks", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    return tmp_path


def install(outside, *arguments):
    run(*UV, "pip", "install", "--python", outside / "env/bin/python", "--compile-bytecode", *arguments, cwd=outside)


def rehearse_example(outside, stack, example):
    arguments = [f"stacks/Pulumi.{stack}.yaml", "--stand-ins", "--program", f"examples/{example}"]
    output = run(outside / "env/bin/gpu-cluster", "rehearse", *arguments, cwd=outside)
    assert "8 amd.com/gpu" in output
    assert "no changes" in output
    return output


def forbid_reading_the_checkout(outside):
    """In every Python process of the user's environment."""
    (packages,) = (outside / "env").glob("lib/*/site-packages")
    (packages / "checkout_guard.py").write_text(GUARD.format(root=f"{ROOT.resolve()}/"))
    (packages / "checkout_guard.pth").write_text("import checkout_guard\n")
    reading = f"open({str(ROOT.resolve() / 'README.md')!r})"
    assert "read from the checkout" in run(outside / "env/bin/python", "-c", reading, cwd=outside, fails=True)


def start_a_project(outside, cloud):
    """Takes a new project through its own test, and `check` before and after an edit. Returns its requirements."""
    forbid_reading_the_checkout(outside)
    command, project = outside / "env/bin/gpu-cluster", outside / "ml-infra"
    run(command, "init", project, "--cloud", cloud, cwd=outside)
    assert f"Pulumi.prod.yaml: valid ({cloud}" in run(command, "check", "stacks", cwd=project)
    install(outside, "--requirement", project / "requirements.txt")
    assert "2 passed" in run(outside / "env/bin/pytest", cwd=project)

    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message", "Start"]):
        run(*git, *arguments, cwd=project)
    with (project / "stacks/Pulumi.dev.yaml").open("a") as file:
        file.write("  gpu-cluster:skypilot: false\n  ml-infra:owner: research\n")
    assert "disrupts: skypilot" in run(command, "check", "stacks", "--base", "main", cwd=project)
    return (project / "requirements.txt").read_text()


def rehearse_the_edit(outside):
    """Rehearses the edit that `start_a_project` left uncommitted."""
    change = ["stacks/Pulumi.dev.yaml", "--base", "main", "--program", ".", "--stand-ins"]
    output = run(outside / "env/bin/gpu-cluster", "rehearse", *change, cwd=outside / "ml-infra")
    assert "gpu-skypilot-token" in output.partition("pulumi up, with the change")[2]
    assert "The rehearsal passed." in output


def test_the_wheel_serves_a_new_project_and_the_whole_platform_on_the_lowest_versions_that_it_declares(outside):
    run(*UV, "build", "--wheel", "--out-dir", outside, ROOT, cwd=outside)
    (wheel,) = outside.glob("*.whl")
    files = zipfile.ZipFile(wheel).namelist()
    assert {Path(name).parts[0] for name in files if ".dist-info/" not in name} == {"pulumi_gpu_cluster"}
    assert "pulumi_gpu_cluster/py.typed" in files

    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    install(outside, wheel, *(each.partition(",")[0].replace(">=", "==") for each in declared))
    assert "valid (aks" in run(outside / "env/bin/gpu-cluster", "check", "stacks", cwd=outside)
    assert f"pulumi-gpu-cluster @ {wheel.as_uri()}" in start_a_project(outside, "crusoe")
    rehearse_the_edit(outside)
    assert "image-warmer" in rehearse_example(outside, "crusoe-dev", "platform")

    without_azure = run(
        outside / "env/bin/python", "-c", "from pulumi_gpu_cluster import AksCluster", cwd=outside, fails=True
    )
    assert "[azure]" in without_azure


def test_a_git_url_serves_a_new_project_and_the_amd_components_alone(outside):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone = outside / "package.git"
    run("git", "clone", "--bare", ROOT, clone, cwd=outside)
    install(outside, f"pulumi-gpu-cluster @ git+{clone.as_uri()}")
    commit = run("git", "rev-parse", "HEAD", cwd=clone).strip()
    assert f"pulumi-gpu-cluster @ git+{clone.as_uri()}@{commit}" in start_a_project(outside, "existing")
    assert "valid (existing" in run(outside / "env/bin/gpu-cluster", "check", "stacks", cwd=outside)
    assert "cert-manager-release" not in rehearse_example(outside, "existing", "amd-components")
