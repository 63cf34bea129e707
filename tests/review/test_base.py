"""`check --base`, on real repositories."""

import json
from pathlib import Path

import pytest

from stack_files import pool

DEV = "stacks/Pulumi.dev.yaml"


@pytest.fixture
def commit(git):
    def run(text=None):
        Path(DEV).write_text(text or pool("nodes: 2"))
        git("add", ".")
        git("commit", "-m", "Add a stack")

    return run


@pytest.fixture
def compared(check):
    def run(*paths, base="main"):
        _, output = check(*paths, "--base", base, "--format", "json")
        return {stack["file"]: stack["comparison"] for stack in json.loads(output)["stacks"]}

    return run


def kinds(comparison):
    return [change["kind"] for change in comparison["changes"]]


def test_the_cost_change_and_each_disruption_in_every_format(commit, check):
    commit()
    Path(DEV).write_text(pool("nodes: 1"))
    headline = "Changed since main. Cost change: -$48.00 an hour, -$35,040 a month."
    message = "Removes 1 node, chosen and drained by AKS. The work there ends."
    code, text = check(DEV, "--base", "main")
    assert code == 0
    assert text.endswith(f"  {headline}\n    disrupts: pools.train.nodes: {message}\n")
    _, annotations = check(DEV, "--base", "main", "--format", "github")
    assert f"::warning file={DEV},line=3,title=pools.train.nodes (disrupts)::{message}\n" in annotations
    assert headline in annotations
    _, document = check(DEV, "--base", "main", "--format", "markdown")
    assert f"**{headline}**\n\n- **Disrupts** `pools.train.nodes`: {message}" in document.replace("\\", "")


def test_autoscaling_changes_each_end_of_the_range(commit, check):
    commit()
    Path(DEV).write_text(pool("nodes: {min: 0, max: 3}"))
    _, text = check(DEV, "--base", "main")
    assert "-$96.00 to +$48.00 an hour" in text and "No disruption found." in text


def test_free_form_values_are_not_called_harmless(commit, check):
    commit()
    Path(DEV).write_text(pool("nodes: 2") + "  amd: {helmValues: {a: 1}}\n")
    _, text = check(DEV, "--base", "main")
    assert "Cost change: none.\n    note: amd.helmValues: What these values disrupt cannot be told" in text


def test_an_unknown_price_cancels_out_until_its_pool_changes(commit, compared):
    unpriced = pool("nodes: 1").replace("mi300x", "h100")
    commit(unpriced)
    Path(DEV).write_text(unpriced.replace("nodes: 1", "labels: {a: b}"))
    assert compared(DEV)[DEV]["cost"]["unpriced"] == []
    Path(DEV).write_text(unpriced.replace("nodes: 1", "nodes: 2"))
    assert compared(DEV)[DEV]["cost"]["unpriced"] == ["pools.train"]


def test_another_spelling_is_no_change(commit, compared, check):
    commit()
    Path(DEV).write_text("# Comment\n" + pool("nodes: '2', spot: false").replace("mi300x", "MI300X"))
    assert compared(DEV)[DEV]["status"] == "unchanged"
    assert check(DEV, "--base", "main", "--format", "markdown")[1].count("\n") == 1


def test_a_new_file(commit, compared):
    commit()
    Path(new := "stacks/Pulumi.é x.yaml").write_text(pool("nodes: 1"))
    found = compared("stacks")
    assert (found[DEV]["status"], found[new]["status"]) == ("unchanged", "new")
    assert found[new]["cost"]["hourly"]["max"] == 48.384


@pytest.mark.parametrize("named", [DEV, "stacks"])
def test_a_deleted_file_goes_on_billing(commit, check, named):
    commit()
    Path(DEV).unlink()
    Path("stacks").rmdir()
    code, text = check(named, "--base", "main")
    assert code == 0
    assert "Cost change once destroyed: -$96.38 an hour" in text and "`pulumi destroy -s dev`" in text
    assert check("stacks/Pulumi.never.yaml", "--base", "main")[0] == 1


def test_a_renamed_file_is_another_stack(commit, git, compared):
    commit("# A comment that is long enough for git to know the file again.\n" * 3 + pool("nodes: 2"))
    git("mv", DEV, new := "stacks/Pulumi.test.yaml")
    Path(new).write_text(Path(new).read_text().replace("nodes: 2", "nodes: 1"))
    ((file, comparison),) = compared("stacks").items()
    assert (file, comparison["status"], kinds(comparison)) == (new, "renamed", ["file-renamed", "nodes-released"])
    assert "`pulumi stack rename -s dev test`" in comparison["changes"][0]["message"]


def test_a_moved_file_is_the_same_stack(commit, git, compared):
    commit()
    git("mv", "stacks", "envs")
    assert compared("envs")["envs/Pulumi.dev.yaml"]["status"] == "unchanged"


def test_from_a_subfolder_and_through_a_link(commit, compared, monkeypatch, tmp_path):
    commit()
    Path(DEV).write_text(pool("nodes: 1"))
    Path("docs").mkdir()
    Path("docs/link").symlink_to("../stacks")
    monkeypatch.chdir("docs")
    for path in (f"../{DEV}", "../stacks", "link", str(tmp_path / DEV)):
        assert [kinds(comparison) for comparison in compared(path).values()] == [["nodes-released"]]


def test_a_base_that_only_a_rule_refuses_is_still_compared(commit, compared):
    commit(pool("nodes: 2") + "  maxHourlyCost: 60\n")
    Path(DEV).write_text(pool("nodes: 1") + "  maxHourlyCost: 60\n")
    assert kinds(compared(DEV)[DEV]) == ["nodes-released"]


@pytest.mark.parametrize("base", ["config: [", pool("node: 2"), "#" * 2_000_000], ids=["yaml", "key", "size"])
def test_a_base_that_cannot_be_understood_promises_nothing(commit, check, base):
    commit(base)
    Path(DEV).write_text(pool("nodes: 1"))
    code, text = check(DEV, "--base", "main")
    assert code == 0
    assert "Not compared with main." in text and "earlier file is not valid" in text and "No disruption" not in text


def test_an_invalid_file_fails_whatever_the_base(commit, check):
    commit()
    Path(DEV).write_text(pool("node: 1"))
    assert check(DEV, "--base", "main")[0] == 1


def test_any_name_for_a_commit(commit, git, compared):
    commit()
    git("tag", "-a", "v1", "-m", "v1")
    for base in ("HEAD", "v1", git("rev-parse", "--short", "HEAD"), ":/Add a"):
        assert compared(DEV, base=base)[DEV]["status"] == "unchanged"


@pytest.mark.parametrize("base", ["nope", "", "main..main", f"main:{DEV}", "^main", "--output=written", "--all"])
def test_a_bad_ref(commit, check, base):
    commit()
    code, text = check(DEV, f"--base={base}")
    assert (code, text.partition("\n")[0]) == (1, f"error: --base: git knows no commit {base!r}")
    assert not Path("written").exists()


def test_without_a_repository_or_without_git(check, monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    Path("Pulumi.dev.yaml").write_text(pool("nodes: 1"))
    assert "not in a git repository" in check(".", "--base", "main")[1]
    monkeypatch.setenv("PATH", "")
    assert "cannot run git" in check(".", "--base", "main")[1]
    assert check(".")[0] == 0
