import json
import math
import subprocess
import sys
from urllib.parse import parse_qsl

import pytest

from pulumi_gpu_cluster.clouds.crusoe import versions
from pulumi_gpu_cluster.clouds.crusoe.api import CrusoeError, Project, Settings, poll
from pulumi_gpu_cluster.clouds.crusoe.api.settings import ENDPOINT, canonical_query
from pulumi_gpu_cluster.clouds.crusoe.api.transport import FIRST_POLL_SECONDS

CONFIG = """
profile = "work"
[default]
access_key_id = "default-id"
secret_key = "ZGVmYXVsdA"
[work]
access_key_id = "work-id"
secret_key = "d29yaw"
default_project = "research"
api_endpoint = "https://api.crusoecloud.com/v1alpha5"
ssh_public_key_file = "~/key"
"""


def test_signatures_equal_crusoes_own(upstream):
    vectors = json.loads((upstream / "crusoe/signature-vectors.json").read_text())["vectors"]
    assert len(vectors) == 5
    for vector in vectors:
        query = canonical_query(parse_qsl(vector["raw_query"], keep_blank_values=True))
        settings = Settings(vector["access_key_id"], vector["secret_key"])
        assert query == vector["canonical_query"]
        signed = settings.authorization(vector["method"], vector["path"], query, vector["timestamp"])
        assert signed == vector["authorization"]


def test_the_client_imports_no_pulumi():
    code = "import sys, pulumi_gpu_cluster.clouds.crusoe.api; sys.exit('pulumi' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_each_variable_beats_the_profile_on_its_own(home, monkeypatch):
    (home / ".crusoe/config").write_text(CONFIG)
    assert Settings.load() == Settings("work-id", "d29yaw", ENDPOINT, "research", "~/key")
    monkeypatch.setenv("CRUSOE_PROFILE", "default")
    monkeypatch.setenv("CRUSOE_ACCESS_KEY_ID", "env-id")
    monkeypatch.setenv("CRUSOE_SECRET_KEY", "")
    assert Settings.load() == Settings("env-id", "ZGVmYXVsdA")
    assert "ZGVmYXVsdA" not in repr(Settings.load())


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (None, "no ~/.crusoe/config"),
        ("secret_key = hunter2", "not valid TOML"),
        ('profile = "absent"', "profile [absent]"),
        ('[default]\naccess_key_id = "id"\nsecret_key = "hunter2 !"', "malformed"),
        ('[default]\naccess_key_id = "hunter2\\nid"\nsecret_key = "d29yaw"', "malformed"),
        ('[default]\naccess_key_id = "id"\nsecret_key = "hunter2"\napi_endpoint = "api"', "not a URL"),
    ],
)
def test_bad_settings_are_explained_without_the_key(home, config, said):
    if config:
        (home / ".crusoe/config").write_text(config)
    with pytest.raises(CrusoeError, match="fix:") as error:
        Settings.load()
    assert said in str(error.value) and "hunter2" not in str(error.value)


def test_the_profiles_ssh_key_must_be_a_public_one(home):
    settings = Settings("id", "d29yaw", ssh_public_key_file="~/key")
    with pytest.raises(CrusoeError, match="cannot read"):
        settings.ssh_public_key()
    (home / "key").write_text("-----BEGIN OPENSSH PRIVATE KEY-----")
    with pytest.raises(CrusoeError, match="not a public key"):
        settings.ssh_public_key()
    (home / "key").write_text("ssh-ed25519 AAAA me\n")
    assert settings.ssh_public_key() == "ssh-ed25519 AAAA me"


def test_a_project_is_found_by_name_or_as_the_only_one(cloud, monkeypatch):
    monkeypatch.delenv("CRUSOE_DEFAULT_PROJECT")
    assert [Project.find().account["project"]] == [*cloud.projects]
    cloud.projects["second-id"] = "second"
    assert Project.find("second").account["project"] == "second-id"
    for wanted, said in (("", "2 projects"), ("third", "no projects")):
        with pytest.raises(CrusoeError, match=rf"(?s){said}.*second \(second-id\)"):
            Project.find(wanted)


def test_the_recorded_endpoint_beats_the_environment(project, cloud, monkeypatch):
    monkeypatch.setenv("CRUSOE_API_ENDPOINT", cloud.env["CRUSOE_API_ENDPOINT"] + "/elsewhere")
    assert "us-east1-a" in Project.of(project.account).locations()


def test_a_wrong_key_is_refused_with_the_fix(project, cloud):
    assert project.api.items("/locations", b="x y+é", a="")
    cloud.rotate_keys()
    with pytest.raises(CrusoeError, match=r"401 to GET /locations: bad credential\n  fix: check the Crusoe keys"):
        project.locations()


@pytest.mark.parametrize(("status", "sent"), [(429, 5), (500, 5), (503, 5), (None, 5), (501, 1), (400, 1)])
def test_only_passing_failures_are_retried(project, cloud, status, sent):
    cloud.fail("locations", status, times=math.inf)
    with pytest.raises(CrusoeError):
        project.locations()
    assert len(cloud.requests) == sent


def test_a_request_that_times_out_is_retried(project, cloud):
    cloud.fail("locations", stall=60)
    assert Project.of(project.account, timeout=1).locations()
    assert len(cloud.requests) >= 2


def test_polling_outlasts_an_outage_but_not_its_deadline(project, cloud, monkeypatch):
    cloud.fail("locations", 500, times=12)
    assert poll(project.locations, "locations")
    cloud.fail("locations", 500, times=math.inf)
    with pytest.raises(CrusoeError, match=r"gave up after 0 s of waiting for locations .*answered 500"):
        poll(project.locations, "locations", 0)


def test_polling_asks_once_a_second_at_most(monkeypatch):
    pauses = []
    monkeypatch.setattr("pulumi_gpu_cluster.clouds.crusoe.api.transport.FIRST_POLL_SECONDS", FIRST_POLL_SECONDS)
    monkeypatch.setattr("pulumi_gpu_cluster.providers.waiting.pause", pauses.append)
    poll(lambda: len(pauses) == 3, "three pauses")
    assert 1 <= min(pauses) <= max(pauses) <= 2


@pytest.mark.parametrize(
    ("wanted", "build"),
    [
        ("1.35", "1.35.10-cmk.2"),
        ("1.35.5", "1.35.5-cmk.22"),
        ("1.35.5-cmk.9", "1.35.5-cmk.9"),
        ("1.35.5-cmk.2", None),
        ("1.35.1", None),
        ("1.3", None),
    ],
)
def test_the_newest_fitting_build_is_chosen(wanted, build):
    assert versions.newest(wanted, ["1.35.5-cmk.9", "1.35.10-cmk.2", "1.35.5-cmk.22", "1.36.0-cmk.1"]) == build


def test_a_short_echo_satisfies_a_build_and_another_build_does_not():
    assert versions.satisfies("1.35.5", "1.35.5-cmk.22")
    assert versions.satisfies("1.35.5-cmk.22", "1.35")
    assert not versions.satisfies("1.35.5-cmk.21", "1.35.5-cmk.22")
    assert not versions.satisfies("1.35.5", "1.36")
