"""Where the rehearsal's programs come from. Every source here is a fake."""

import json
import platform
import socket
import sys
import threading
import tomllib
import urllib.request
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest
import rattler
from rattler.exceptions import GatewayError, SolverError

from mocks import ROOT
from pulumi_gpu_cluster.catalog.pulumi import MIN_PULUMI
from pulumi_gpu_cluster.errors import Refusal
from pulumi_gpu_cluster.rehearsal.tools import conda, toolchain

INSTALLER = """#!/bin/sh
[ "$1 $2 $4" = "--no-edit-path --install-root --version" ] || exit 1
/bin/mkdir "$3/bin" && printf '#!/bin/sh\\necho v%s\\n' "$5" > "$3/bin/pulumi" && /bin/chmod +x "$3/bin/pulumi"
"""
INSTALLED = f"#!/bin/sh\necho v{toolchain.PULUMI_VERSION}\n"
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
    """An empty cache, a PATH with only a fake Go, and a site that has no installer yet."""
    script(tmp_path / "go", GO)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:0")  # In case a later SDK downloads in another way.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        local = f"http://127.0.0.1:{site.server_port}/install.sh"
        monkeypatch.setattr(urllib.request, "urlopen", lambda _url: urllib.request.build_opener().open(local))
        yield
        site.shutdown()


def test_a_pulumi_on_path_comes_first(tmp_path):
    (tmp_path / "install.sh").write_text(INSTALLER)
    own = script(tmp_path / "pulumi", f"echo v{MIN_PULUMI}")
    assert toolchain.pulumi_cli() == own
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("echo v3.99.0", f"is Pulumi 3.99.0, and {MIN_PULUMI} or newer is needed"),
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
    assert cli.read_text() == INSTALLED
    assert cli.is_relative_to(tmp_path / "cache" / "pulumi-gpu-cluster")


@pytest.mark.parametrize(
    ("installer", "cause"),
    [(None, "404"), ("echo 'curl: not found' >&2; exit 1", "curl: not found"), ("exit 0", "bin/pulumi")],
    ids=["absent", "failing", "installing nothing"],
)
def test_a_failed_download_says_why_and_then_pulumi_is_built_once(tmp_path, installer, cause, capsys):
    if installer:
        script(tmp_path / "install.sh", installer)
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
    assert toolchain.pulumi_cli().read_text() == INSTALLED
    assert built.exists()


def test_a_site_that_never_answers_is_given_up_on(monkeypatch, capsys):
    monkeypatch.setattr(toolchain, "DOWNLOAD_SILENCE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        local = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(urllib.request, "urlopen", lambda _url: urllib.request.build_opener().open(local))
        assert toolchain.pulumi_cli().read_text().startswith("built")
    assert "timed out" in capsys.readouterr().err
    assert socket.getdefaulttimeout() is None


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


def test_a_download_that_holds_no_provider_has_failed(tmp_path, capsys):
    assert toolchain.kubernetes_provider(script(tmp_path / "pulumi", "exit 0")).read_text() == "built .\n"
    assert "held no pulumi-resource-kubernetes" in capsys.readouterr().err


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


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(Refusal, match=r"py-rattler.*\n  fix: .*pulumi-gpu-cluster\[rehearse\]"):
        conda.conda_env("test", ["etcd"])


def test_the_package_declares_what_pulumis_tools_need():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = {each.partition(">=")[0] for each in project["dependencies"]}
    assert "pip" in names and "py-rattler" not in names
    assert project["optional-dependencies"]["rehearse"] == ["py-rattler>=0.30"]
    assert json.loads((ROOT / "components/pulumi_gpu_cluster/pulumi-plugin.json").read_text()) == {"resource": False}
