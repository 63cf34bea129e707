"""Where the rehearsal's programs come from. Every source here is a stand-in."""

import json
import os
import platform
import subprocess
import sys
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest
import rattler
from rattler.exceptions import GatewayError, SolverError

from mocks import ROOT
from pulumi_gpu_cluster.catalog.pulumi import LEAST_PULUMI
from pulumi_gpu_cluster.errors import Refusal
from pulumi_gpu_cluster.rehearsal.tools import cache, conda, toolchain
from wheels import empty_wheel

INSTALLER = """
[ "$1 $3 $5" = "--version --install-root --no-edit-path" ] || exit 1
/bin/mkdir "$4/bin" && echo "installed $2" > "$4/bin/pulumi"
"""
GO = """
echo ran >> "${0%/*}/go.calls"
while [ "$1" != -o ]; do shift; done
/bin/mkdir -p "${2%/*}" && echo "built $3" > "$2"
"""


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """An empty cache, a PATH with only a shell and a stand-in Go, and a site that has no installer yet."""
    (tmp_path / "sh").symlink_to("/bin/sh")
    script(tmp_path / "go", GO)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(toolchain, "INSTALLER_URL", f"http://127.0.0.1:{site.server_port}/install.sh")
        yield
        site.shutdown()


def test_a_pulumi_on_path_comes_first(tmp_path):
    (tmp_path / "install.sh").write_text(INSTALLER)
    own = script(tmp_path / "pulumi", f"echo v{LEAST_PULUMI}")
    assert toolchain.pulumi_cli() == own
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("echo v3.99.0", f"is Pulumi 3.99.0, and {LEAST_PULUMI} or newer is needed"),
        ('[ -e "$HOME/shim" ] && echo v3.277.0 || { echo "no version is set" >&2; exit 1; }', "no version is set"),
        ("echo hello", "printed 'hello'"),
    ],
    ids=["older", "a shim", "another program"],
)
def test_a_pulumi_on_path_that_cannot_rehearse_is_refused(tmp_path, monkeypatch, body, reason):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "shim").touch()
    script(tmp_path / "pulumi", body)
    with pytest.raises(Refusal, match=reason):
        toolchain.pulumi_cli()


@pytest.mark.parametrize(
    ("system", "processor", "fix"),
    [("Darwin", "arm64", "on a Linux"), ("Linux", "aarch64", "on a Linux"), ("Windows", "AMD64", "in WSL")],
)
def test_another_system_is_refused_before_anything_is_fetched(tmp_path, monkeypatch, system, processor, fix):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: processor)
    monkeypatch.setattr(rattler, "solve", None)
    with pytest.raises(Refusal, match=f"this is {system} {processor}: conda-forge.*\n  fix: rehearse {fix}"):
        toolchain.prepare()
    assert not (tmp_path / "cache").exists()


def test_the_installer_comes_second(tmp_path):
    (tmp_path / "install.sh").write_text(INSTALLER)
    cli = toolchain.pulumi_cli()
    assert cli.read_text() == f"installed {toolchain.PULUMI_VERSION}\n"
    assert cli.is_relative_to(tmp_path / "cache" / "pulumi-gpu-cluster")


@pytest.mark.parametrize(
    ("installer", "cause"),
    [(None, "404"), ("echo 'curl: not found' >&2; exit 1", "curl: not found"), ("exit 0", "held no pulumi")],
    ids=["absent", "failing", "installing nothing"],
)
def test_a_failed_download_says_why_and_then_pulumi_is_built_once(tmp_path, installer, cause, capsys):
    if installer:
        (tmp_path / "install.sh").write_text(installer)
    assert toolchain.pulumi_cli() == toolchain.pulumi_cli()
    assert toolchain.pulumi_cli().read_text() == "built github.com/pulumi/pulumi/pkg/v3/cmd/pulumi\n"
    assert (tmp_path / "go.calls").read_text() == "ran\n"
    before, _, after = capsys.readouterr().err.partition("Building pulumi")
    assert cause in before.partition("Could not download Pulumi")[2]
    assert after.count("built from source") == 1


def test_a_build_gives_way_to_the_release_when_the_download_is_tried_again(tmp_path, capsys):
    built = toolchain.pulumi_cli()
    (tmp_path / "install.sh").write_text(INSTALLER)
    assert toolchain.pulumi_cli() == built
    Path(capsys.readouterr().err.rpartition("delete ")[2].strip()).unlink()
    assert toolchain.pulumi_cli().read_text().startswith("installed")
    assert built.exists()


def test_a_build_that_the_first_release_cached_is_used_and_named(tmp_path, capsys):
    folder = cache.cache_directory() / f"pulumi-{toolchain.PULUMI_VERSION}"
    for name in ("bin", "source"):
        (folder / name).mkdir(parents=True)
    for name in ("bin/pulumi", ".complete"):
        (folder / name).touch()
    assert toolchain.pulumi_cli() == folder / "bin/pulumi"
    assert capsys.readouterr().err.endswith(f"delete {folder}\n")


def test_a_failed_build_is_explained_and_not_cached(tmp_path):
    script(tmp_path / "go", "echo 'no space left' >&2; exit 1")
    with pytest.raises(Refusal, match=r"no space left\n  fix: install Pulumi"):
        toolchain.pulumi_cli()
    script(tmp_path / "go", GO)
    assert toolchain.pulumi_cli().read_text().startswith("built")


def test_the_provider_is_the_sdks_release_where_that_can_be_downloaded(tmp_path):
    install = 'd="$PULUMI_HOME/plugins/x"; /bin/mkdir -p "$d"; echo "$*" > "$d/pulumi-resource-kubernetes"'
    provider = toolchain.kubernetes_provider(script(tmp_path / "pulumi", install))
    assert provider.read_text() == f"plugin install resource kubernetes {version('pulumi-kubernetes')}\n"


def test_the_provider_is_built_where_it_cannot(tmp_path, capsys):
    cli = script(tmp_path / "pulumi", "echo 'rate limit exceeded' >&2; exit 1")
    provider = toolchain.kubernetes_provider(cli)
    assert provider.read_text() == "built .\n"
    assert version("pulumi-kubernetes") not in str(provider)
    before, _, after = capsys.readouterr().err.partition("Building")
    assert "rate limit exceeded" in before
    assert "Using pulumi-resource-kubernetes 4.25.0 built from source" in after


@pytest.mark.parametrize(
    ("error", "raised", "words"),
    [
        (GatewayError, Refusal, "network"),
        (SolverError, Refusal, "use a system"),
        (TypeError, TypeError, "the cause"),
    ],
)
def test_only_a_failed_fetch_is_blamed_on_the_network(monkeypatch, error, raised, words):
    def solve(*_, **__):
        raise error("the cause")

    monkeypatch.setattr(rattler, "solve", solve)
    with pytest.raises(raised, match=words):
        conda.conda_env("test", ["etcd"])


def test_without_the_extra_rattler_is_installed_into_the_cache(tmp_path):
    """In a process whose own copy is hidden, and whose pip sees one folder of wheels."""
    program = (
        "import sys; from pulumi_gpu_cluster.rehearsal import conda\n"
        "sys.path[:] = [each for each in sys.path if 'site-packages' not in each]\n"
        "conda._provide_rattler(); import rattler; print(rattler.__file__)"
    )
    env = os.environ | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    run = partial(subprocess.run, [sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert "fix: install the package with its extra, pulumi-gpu-cluster[rehearse]" in run().stderr

    empty_wheel(tmp_path, "py_rattler", "0.30.0", module="rattler")
    done = run()
    assert Path(done.stdout.strip()).is_relative_to(cache.cache_directory())
    assert "Installing py-rattler" in done.stderr


def test_the_package_declares_what_pulumis_tools_need():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = {each.partition(">=")[0] for each in project["dependencies"]}
    assert "pip" in names and "py-rattler" not in names
    assert project["optional-dependencies"]["rehearse"] == [conda.RATTLER]
    assert json.loads((ROOT / "components/pulumi_gpu_cluster/pulumi-plugin.json").read_text()) == {"resource": False}
