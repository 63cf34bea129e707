"""`pulumi_gpu_cluster.testing`, as a user's own tests call it."""

import asyncio
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pulumi
import pulumi_random
import pytest
import yaml
from pulumi.runtime import rpc

from mocks import ROOT
from pulumi_gpu_cluster.catalog.pulumi import MIN_PULUMI
from pulumi_gpu_cluster.testing import IsolationError, run_program, run_project
from servers import serving

MAIN = "from pulumi_gpu_cluster.program import main\nmain()"
SECURE = {"secure": "v1:ciphertext"}
POOLS = {"train": {"gpu": "mi300x", "nodes": 2}}
REGISTRY = {"driver": {"registry": {"image": "docker.io/acme/driver", "username": "acme"}}}
CLUSTERS = {
    "aks": {"cloud": "aks", "location": "francecentral"},
    "existing-aks": {"cloud": "aks", "location": "francecentral", "aks": {"resourceGroup": "it", "existing": "main"}},
    "crusoe": {"cloud": "crusoe", "location": "us-east1-a"},
    "existing": {"cloud": "existing", "context": "office"},
}


def keys(cluster, prefix="gpu-cluster:"):
    return {f"{prefix}cluster": cluster, f"{prefix}pools": POOLS, f"{prefix}amd": REGISTRY}


@pytest.fixture
def project(tmp_path):
    def write(entries, program=MAIN, **settings):
        (tmp_path / "Pulumi.yaml").write_text(yaml.safe_dump({"name": "acme", "runtime": "python", **settings}))
        (tmp_path / "Pulumi.dev.yaml").write_text(yaml.safe_dump({"config": entries}))
        (tmp_path / "__main__.py").write_text(program)
        return tmp_path

    return write


@pytest.fixture
def server():
    """The port of a server on loopback, and the paths that it was asked for."""
    asked = []
    with serving(lambda request: (asked.append(request.path), (200, "hello"))[1]) as port:
        yield port, asked


@pytest.mark.parametrize("cloud", CLUSTERS)
def test_five_lines_test_a_project_with_no_secret_set(project, cloud):
    run = run_project(project(keys(CLUSTERS[cloud])), "dev")
    assert run.outputs["pools"]["train"]["gpus"] == 16
    assert run.one("Readiness").waits_for(run.one("DeviceConfig"))
    assert run.warnings == []


@pytest.mark.parametrize("stack", ["aks-prod", "existing"])
def test_a_shipped_stack_needs_no_secret_file_or_program_of_this_machine(stack, monkeypatch):
    monkeypatch.setenv("PATH", "")
    run = run_project(ROOT, stack)
    assert len(run.all("Readiness")) == len(run.outputs["pools"]) > 0
    assert run.warnings == []


@pytest.mark.parametrize(
    ("example", "config", "kind"),
    [
        ("amd-components", {"kubeconfig": SECURE}, "DeviceConfig"),
        ("mnist", None, "Job"),
        ("platform", {"registryPassword": SECURE}, "DaemonSet"),
    ],
)
def test_an_example_runs(example, config, kind):
    assert run_project(ROOT / "examples" / example, "crusoe-dev", config=config).all(kind)
    project = yaml.safe_load((ROOT / "examples" / example / "Pulumi.yaml").read_text())
    assert project["requiredPulumiVersion"] == f">={MIN_PULUMI}"


@pytest.mark.parametrize("key", ["gpu-cluster:pools", "pools"])
def test_config_replaces_a_key_with_or_without_its_prefix(project, key):
    run = run_project(project(keys(CLUSTERS["crusoe"])), config={key: {"small": {"gpu": "mi300x"}}})
    assert list(run.outputs["pools"]) == ["small"]


@pytest.mark.parametrize("cloud", ["crusoe", "existing"])
def test_bare_keys_alone_reach_the_cluster_and_the_programs_own_config(project, cloud):
    program = f"{MAIN}\nimport pulumi\npulumi.export('own', pulumi.Config().require_object('pools'))"
    run = run_project(project({}, program), "no-file", config=keys(CLUSTERS[cloud], ""))
    assert (run.outputs["pools"]["train"]["gpus"], run.outputs["own"]) == (16, POOLS)


def test_a_refusal_is_raised_with_its_message(project):
    with pytest.raises(pulumi.RunError, match=r"pools\.train\.gpu: 'mi300' is not a GPU model"):
        run_project(project(keys(CLUSTERS["crusoe"])), config={"pools": {"train": {"gpu": "mi300"}}})


@pytest.mark.parametrize("ending", ["sys.exit(32)", ""])
def test_a_logged_error_is_raised(project, ending):
    with pytest.raises(pulumi.RunError, match=r"^too many$"):
        run_project(project({}, f"import sys, pulumi\npulumi.error('too many')\n{ending}"))


def test_config_arrives_as_text_with_dummies_marked_secret(project, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_ACME_GONE", "from the shell")
    program = """
import pulumi
from pulumi.runtime import config
pulumi.export("text", {key: config.get_config(f"acme:{key}") for key in "size on db token unset zone gone".split()})
pulumi.export("secret", {key for key in config.CONFIG.get() if config.is_config_secret(key)})
pulumi.export("region", pulumi.Config("aws").require("region"))
"""
    entries = {"size": 3, "acme:on": True, "db": {"password": SECURE}, "token": SECURE, "gone": 1, "aws:region": "eu"}
    declared = {"size": 1, "zone": {"type": "string", "default": "a"}, "unset": {"type": "string", "secret": True}}
    run = run_project(project(entries, program, config=declared), config={"token": "mine", "gone": None})
    assert run.outputs["text"] == {
        "size": "3",
        "on": "true",
        "db": '{"password": "password-in-a-test"}',
        "token": "mine",
        "unset": "password-in-a-test",
        "zone": "a",
        "gone": None,
    }
    assert sorted(run.outputs["secret"]) == ["acme:db", "acme:token", "acme:unset"]
    assert run.outputs["region"] == "eu"


def test_an_entry_of_secrets_reaches_the_cluster_as_a_secret(project):
    login = {"secrets": {"hub": SECURE}, "registries": {"docker.io": {"username": "acme", "secret": "hub"}}}
    entries = {f"gpu-cluster:{key}": value for key, value in login.items()}
    run = run_project(project(keys(CLUSTERS["crusoe"]) | entries))
    logins = run.one("Preflight")
    assert logins.plain["logins"] == {"docker.io": ["acme", "password-in-a-test"]}
    assert rpc.is_rpc_secret(logins.inputs["logins"])


def test_the_users_kubeconfig_file_is_not_read(project, tmp_path):
    (tmp_path / "real").write_text("not a kubeconfig")
    run = run_project(project(keys(CLUSTERS["existing"] | {"kubeconfigFile": "real"})))
    assert yaml.safe_load(run.outputs["kubeconfig"])["current-context"] == "office"


@pytest.mark.parametrize("main", ["src", "src/__main__.py"])
def test_runs_leave_nothing_behind(project, main):
    folder = project({"size": 1}, main=main)
    (folder / "src").mkdir()
    (folder / "src/__main__.py").write_text("import acme_infra")
    (folder / "src/acme_infra.py").write_text(
        "import os, pulumi\npulumi.export('seen', [pulumi.Config().get('size'), os.getcwd()])"
    )
    before = Path.cwd(), [*sys.path], dict(os.environ)
    assert run_project(folder).outputs["seen"] == ["1", str(folder / "src")]
    assert run_project(folder, config={"size": 2}).outputs["seen"][0] == "2"
    assert run_program(lambda: pulumi.Config("acme").get("size")).result is None
    assert (Path.cwd(), sys.path, dict(os.environ)) == before


def test_the_threads_event_loop_is_neither_needed_nor_replaced():
    asyncio.run(asyncio.sleep(0))
    assert run_program(lambda: 1).result == 1
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        assert run_program(lambda: 2).result == 2
        assert asyncio.get_event_loop() is loop


def test_hooks_answer_for_the_users_own_resources_and_functions():
    def program():
        return [pulumi_random.RandomPet("pet").separator, pulumi.runtime.invoke("acme:index:getZone", {}).value]

    run = run_program(program, outputs=lambda args: {"separator": args.name}, invoke=lambda args: {"zone": "a"})
    assert run.result == ["pet", {"zone": "a"}]
    assert [call.token for call in run.calls] == ["acme:index:getZone"]


def test_a_missing_project_stack_or_program_is_named_with_the_fix(project, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"has no Pulumi\.yaml; pass the project's folder"):
        run_project(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"Pulumi\.prod\.yaml; use one of the stacks dev"):
        run_project(project({}), "prod")
    with pytest.raises(FileNotFoundError, match=r"app\.py; add it"):
        run_project(project({}, main="app.py"))


def test_one_prefers_the_exact_name_and_otherwise_lists_the_choices():
    run = run_program(lambda: [pulumi_random.RandomPet(name).id for name in ("cat", "cat-2")])
    assert run.one("RandomPet", "cat").name == "cat"
    with pytest.raises(LookupError, match=r"2 resources match.*cat .*cat-2 "):
        run.one("RandomPet")
    with pytest.raises(LookupError, match="no RandomPet has 'dog' in its name; use one of: cat "):
        run.one("RandomPet", "dog")
    with pytest.raises(LookupError, match="no Pet; its kinds are: RandomPet"):
        run.one("Pet")


def connect(port):
    with socket.socket() as client:
        client.connect(("127.0.0.1", port))


def get(port):
    return httpx.get(f"http://127.0.0.1:{port}/").text


def get_in_a_thread(port):
    with ThreadPoolExecutor() as threads:
        threads.submit(get, port)


def look_up(port):
    socket.getaddrinfo("localhost", port)


@pytest.mark.parametrize("attempt", [connect, get, get_in_a_thread, look_up])
def test_reaching_out_fails_the_run_even_if_the_error_is_swallowed(server, attempt):
    port, asked = server

    def program():
        with suppress(Exception):
            attempt(port)

    with pytest.raises(IsolationError, match=r"tried to reach (127\.0\.0\.1|localhost)"):
        run_program(program)
    assert asked == []
    assert get(port) == "hello"


def test_loopback_can_be_allowed_and_is_not_reached_through_a_proxy(server, monkeypatch):
    port, asked = server
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "")
    assert run_program(lambda: get(port), allow_loopback=True).result == "hello"
    assert asked == ["/"]  # a proxy is sent the whole URL


def test_allowing_loopback_allows_nothing_else():
    def announce_a_connection():  # only the event: there is no socket
        sys.audit("socket.connect", None, ("elsewhere.invalid", 443))

    with pytest.raises(IsolationError, match=r"tried to reach elsewhere\.invalid"):
        run_program(announce_a_connection, allow_loopback=True)


@pytest.mark.parametrize("start", [subprocess.run, lambda command: os.system(" ".join(command))])
def test_no_process_starts(tmp_path, start):
    with pytest.raises(IsolationError, match="tried to start"):
        run_program(lambda: start(["touch", str(tmp_path / "ran")]), allow_loopback=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("cloud", ["aks", "crusoe"])
def test_credentials_and_a_mocked_token_are_not_used(project, server, monkeypatch, cloud):
    port, asked = server
    for name in ("ARM_METADATA_HOSTNAME", "CRUSOE_API_ENDPOINT"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
    for name in ("ARM_CLIENT_SECRET", "CRUSOE_ACCESS_KEY_ID", "CRUSOE_SECRET_KEY"):
        monkeypatch.setenv(name, "abcd")

    def invoke(args):
        return {"token": "token"} if args.token.endswith(":getClientToken") else None

    run = run_project(project(keys(CLUSTERS[cloud])), invoke=invoke)
    assert (run.warnings, asked) == ([], [])
