"""What `check` says of budgets, working hours and monitoring, and what the stack makes of them."""

import pytest

from mocks import stack_config
from programs import run_stack
from pulumi_gpu_cluster.review.changes import changes
from pulumi_gpu_cluster.stackfile.validation import validate
from stack_files import edited, errors, pool, spec_of

AKS = stack_config("aks-budgets")
PLAIN = edited(AKS, {"workingHours": None, "monitoring": None, "teams": {"red": {}}})
CRUSOE = edited(AKS, {"cluster": {"cloud": "crusoe", "location": "us-east1-a"}, "amd": {"install": "managed"}})
EXISTING = edited(AKS, {"cluster": {"cloud": "existing"}, "amd.driver.source": "host"})
BUDGET = "teams.students.budget"


@pytest.mark.parametrize(
    ("config", "edits", "key", "words"),
    [
        (AKS, {BUDGET: {"whenSpent": "stop"}}, BUDGET, "a limit is missing"),
        (AKS, {f"{BUDGET}.usd.day": -1}, f"{BUDGET}.usd.day", "0"),
        (AKS, {f"{BUDGET}.usd.monthly": 1}, f"{BUDGET}.usd.monthly", "did you mean month"),
        (AKS, {f"{BUDGET}.whenSpent": "kill"}, f"{BUDGET}.whenSpent", "stop"),
        (EXISTING, {}, "teams.research.budget.usd", "pools.train.hourlyPrice"),
        (AKS, {"metering": False}, "metering", "workingHours needs the meter"),
        (AKS, {"timeZone": "Paris"}, "timeZone", "did you mean Europe/Paris?"),
        (AKS, {"timeZone": "UTC+2"}, "timeZone", "IANA"),
        (AKS, {"timeZone": "../../etc/passwd"}, "timeZone", "not a time zone"),
        (AKS, {"workingHours.to": 1080}, "workingHours.to", "in quotes"),
        (AKS, {"workingHours.to": "08:00"}, "workingHours.to", "the same time"),
        (AKS, {"workingHours.days": "weekdays"}, "workingHours.days", "mon-thu, sat"),
        (AKS, {"teams": {f"t{index}": {"vram": 192} for index in range(999)}}, "metering", "1,000 rows"),
    ],
)
def test_an_error_names_its_key_and_fix(config, edits, key, words):
    (problem,) = [problem for problem in validate(edited(config, edits)).problems if not problem.warning]
    assert problem.key == key and words in str(problem)


@pytest.mark.parametrize(
    ("config", "nodes", "words"),
    [
        (AKS, {"min": 0, "max": 2}, None),
        (AKS, {"min": 1, "max": 2}, "1 empty node will bill all the same, at $60.00 an hour"),
        (AKS, 2, "set `nodes: {min: 0, max: 2}`, or resize it from a scheduled workflow"),
        (CRUSOE, 2, "fix: resize it from a scheduled workflow"),
        (CRUSOE, {"min": 0, "max": 2}, "Crusoe is not known to empty a pool"),
        (edited(EXISTING, {"pools.train.hourlyPrice": 9}), 2, "unless their owner removes them"),
    ],
)
def test_a_pool_that_cannot_shrink_is_said_to_bill(config, nodes, words):
    problems = validate(edited(config, {"pools.train.nodes": nodes})).problems
    said = [str(problem) for problem in problems if "all the same" in problem.message]
    assert words in said[0] if words else not said


@pytest.mark.parametrize(
    "hours",
    [
        "{from: 8:00, to: 18:30}",
        "{from: 08:00, to: '18:30:00', days: Monday to Friday}",
        "{from: 8am, to: 6:30 PM, days: [mon, tue, wed-fri]}",
        "{from: 8, to: 18:30, days: 'Mon \u2013 Thu, fri'}",
    ],
)
def test_hours_as_people_type_them(hours):
    spec = spec_of(pool("nodes: 1") + f"  workingHours: {hours}\n  timeZone: america/new york\n")
    assert spec.working_hours.schedule == {"days": [0, 1, 2, 3, 4], "start": 480, "end": 1110}
    assert spec.time_zone == "America/New_York"


def test_the_meters_namespace_is_reserved_only_with_the_meter():
    text = pool("nodes: 1") + "  teams: {gpu-cluster-metering: {}, monitoring: {}}\n"
    assert not errors(text)
    assert len(errors(text + "  monitoring: true\n")) == 2


@pytest.mark.parametrize(
    ("before", "edits", "expected"),
    [
        (PLAIN, {"teams.red.budget.usd.day": 5}, "note metering-started, note budget-lowered"),
        (AKS, {f"{BUDGET}.vramGbHours.day": 10}, "disrupts budget-lowered"),
        (AKS, {f"{BUDGET}.vramGbHours.day": 9000}, ""),
        (AKS, {"teams.research.budget.whenSpent": "stop"}, "disrupts budget-lowered"),
        (AKS, {"workingHours.to": "18:00"}, "disrupts hours-changed"),
        (AKS, {"timeZone": "UTC"}, "disrupts hours-changed"),
        (AKS, {"workingHours": None}, ""),
        (edited(PLAIN, {"metering": True}), {"metering": None}, "note metering-ended"),
    ],
)
def test_an_edit(before, edits, expected):
    found = changes(validate(before).parsed, validate(edited(before, edits)).parsed)
    assert ", ".join(f"{change.impact} {change.kind}" for change in found) == expected


def permissions(config):
    run = run_stack(config)
    roles = [each.plain for each in run.all("Role") + run.all("ClusterRole")]
    return {
        (role["metadata"].get("namespace"), rule["resources"][0], *rule["verbs"])
        for role in roles
        if role.get("metadata", {}).get("name") == "gpu-cluster-meter"
        for rule in role["rules"]
    }


def test_the_meter_may_touch_only_what_the_file_needs_it_to():
    counting = permissions(edited(PLAIN, {"metering": True}))
    assert {each for each in counting if each[0] != "gpu-cluster-metering"} == {
        (None, "pods", "list", "watch"),
        (None, "nodes", "list", "watch"),
    }
    holding = permissions(edited(PLAIN, {"teams": {"red": {"budget": {"usd": {"day": 5}}}, "blue": {}}})) - counting
    assert holding == {("red", "resourcequotas", "create", "patch", "delete"), ("red", "jobs", "list", "patch")}
    assert ("default", "pods", "delete") in permissions(AKS)


def test_prometheus_comes_before_amds_exporter_and_the_meter_before_the_gpus():
    run = run_stack(AKS)
    config = run.one("DeviceConfig")
    monitor = config.plain["spec"]["metricsExporter"]["prometheus"]["serviceMonitor"]
    assert monitor["enable"] and monitor["labels"] == run.one("PrometheusRule").plain["metadata"]["labels"]
    assert config.waits_for(run.one("Release", "prometheus"))
    assert run.one("AgentPool", "train").waits_for(run.one("Deployment", "metering"))


def test_the_clusters_own_prometheus_is_asked_for_and_budgets_need_none():
    own = {"install": False, "labels": {"release": "theirs"}}
    run = run_stack(edited(EXISTING, {"monitoring": own, "pools.train.hourlyPrice": 9}))
    assert not [each for each in run.all("Release") if "prometheus" in each.name]
    assert run.one("DeviceConfig").waits_for(run.one("Prerequisite", "prometheus"))
    assert run.one("PodMonitor").plain["metadata"]["labels"] == own["labels"]
    run = run_stack(edited(AKS, {"monitoring": None}))
    assert run.all("Deployment") and not [each for each in run.resources if "monitoring" in each.type]
