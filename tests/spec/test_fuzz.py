"""Any input gives a stack or our own errors, in every format, and never shows a secret."""

import json
from itertools import product

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pulumi_gpu_cluster.review.changes import changes
from pulumi_gpu_cluster.review.formats import FORMATS
from pulumi_gpu_cluster.review.report import Report
from pulumi_gpu_cluster.stackfile.explanations import fields_at, type_at
from pulumi_gpu_cluster.stackfile.reading import check_content, read_stack_file
from pulumi_gpu_cluster.stackfile.validation import validate
from stack_files import AKS, SHIPPED, THOROUGH, edited, pool, stack_text

EXAMPLES = 200 if THOROUGH else 50
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=EXAMPLES, suppress_health_check=HealthCheck
)
CONFIGS = [read_stack_file(file.read_bytes()).config for file in SHIPPED]


def key_paths(path=()):
    """Every key that a stack can have."""
    children = fields_at(path) or (["train"] if type_at(path) else [])
    return [found for child in children for found in (".".join((*path, child)), *key_paths((*path, child)))]


# fmt: off
AWKWARD = [
    None, "", " ", 0, 1, -1, 8, 1.3, 1e300, 10**30, True, False, [], {}, [None], [[]], {"": ""}, {"secure": "x"},
    "aks", "crusoe", "existing", "train", "mi300x", "h100", "cpx-nps4", "v1.2.2", "1.35", "host", "a=b:NoExecute",
    "\n", "\x1b[2J", "²", "٣", "nan", "1e999", "9" * 5000, "{", "10.0.0.0/8", {"min": 0, "max": 3}, {"a": {"b": 1}},
]
PIECES = [b":", b": ", b"- ", b"\n", b"\t", b"  ", b"{", b"}", b"[", b"]", b"&a ", b"*a", b"<<: ", b"!", b"? ", b"'",
          b'"', b"|", b"#", b"\n---\n", b"%", b"\0", b"\xff", b"\xef\xbb\xbf", b"010", b"~", b'"\\ud800"', b","]
# fmt: on
anything = st.sampled_from(AWKWARD) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


def assert_explained(result):
    assert (result.spec is None) == any(not problem.warning for problem in result.problems)
    assert all(problem.message and problem.fix for problem in result.problems)


def printed(result):
    assert_explained(result)
    return "\n".join(render([Report(SHIPPED[0], result)]) for render in FORMATS.values())


@seeded
@given(st.binary() | st.lists(st.sampled_from(PIECES)).map(lambda pieces: b"config:\n " + b"".join(pieces)))
def test_any_bytes(content):
    result = check_content(content)
    assert result.spec is None
    printed(result)


@seeded
@given(st.sampled_from(SHIPPED), st.lists(st.tuples(st.floats(0, 1), st.sampled_from(PIECES), st.integers(0, 4))))
def test_a_damaged_file(file, damage):
    content = file.read_bytes()
    for where, piece, cut in damage[:3]:
        at = int(where * len(content))
        content = content[:at] + piece + content[at + cut :]
    printed(check_content(content))


@seeded
@given(st.sampled_from(CONFIGS), st.dictionaries(st.sampled_from(key_paths()), anything, min_size=1, max_size=4))
def test_any_values_at_known_keys(config, edits):
    result = check_content(json.dumps({"config": edited(config, edits)}, ensure_ascii=False).encode())
    printed(result)
    if result.parsed:
        assert all(change.message for change in changes(validate(config).spec, result.parsed))
        assert all(change.message for change in changes(result.parsed, validate(config).spec))


SMALLEST = [
    {
        "cluster": {"cloud": cloud, "location": location},
        "pools": {"train": {"gpu": "mi300x"}},
        "amd": {"driver": {"registry": {"image": "example.com/driver"}}},
        "workerSizes": {"train": {"gpus": 1}},
        "jobs": {"train": {"size": "train", "command": "rocm-smi"}},
    }
    for cloud, location in [("crusoe", "us-east1-a"), ("aks", "eastus2"), ("existing", None)]
]


@pytest.mark.parametrize("key", fields_at(()))
def test_each_awkward_value_at_each_key(key):
    assert all(validate(config).spec for config in SMALLEST)
    pairs = list(product([key, *key_paths((key,))], AWKWARD))
    for path, value in pairs if THOROUGH else pairs[::7]:  # a stride that gives each key other values
        for config in SMALLEST:
            result = validate(edited(config, {path: value}))
            assert_explained(result)
            if not result.parsed and key != "pools":  # what another model refuses, it refuses on every cloud
                break


SECRET = "Hunter2x9"
LEAKS = [
    stack_text(AKS, entry)
    for entry in (
        "registryPassword: SECRET",
        "registryPassword:SECRET",
        "registryPassword: {secure: SECRET}",
        "registryPassword: {secure: SECRET, more: 1}",
        "registryPassword: {SECRET, SECRET}",
        "registryPassword: [SECRET",
        'registryPassword: "SECRET',
        "registryPassword: SECRET: SECRET",
        "registryPassword: *SECRET",
        "registryPassword: !SECRET",
        "registryPassword: !SECRET!x y",
        "registryPassword: @SECRET",
        "registryPasword: SECRET",
        "kubeconfig: {users: [{user: {token: SECRET}}]}",
        "kubeconfig: |\n  token: SECRET",
        "amd: {driver: {registry: {image: a.io/b, password: SECRET}}}",
        "amd: {driver: {registry: {image: a.io/b, password:SECRET}}}",
        "amd: {driver: {registry: {image: 'me:SECRET@a.io/b'}}}",
        "amd: {driver: {registry: {image: a.io/b, username: {secure: SECRET}}}}",
        "amd: {helmValues: {token: SECRET}, install: 1}",
        "mirror: {charts: 'https://me:SECRET@example.com'}",
        "mirror: {charts: 'ftp://example.com?token=SECRET'}",
        "mirror: {images: 'me:SECRET@example.com'}",
    )
] + [stack_text(AKS) + "registryPassword: SECRET\n", pool("labels: {a: {secure: SECRET}}")]


@pytest.mark.parametrize("text", LEAKS, ids=lambda text: text[-40:])
def test_a_misplaced_secret_is_never_shown(text):
    assert SECRET not in printed(check_content(text.replace("SECRET", SECRET).encode()))


@seeded
@given(st.sampled_from(["registryPassword", "kubeconfig"]), *[st.lists(st.sampled_from(PIECES), max_size=3)] * 2)
def test_a_secret_is_never_shown_whatever_signs_it_holds(key, before, after):
    value = b"".join([*before, SECRET.encode(), *after]).replace(b"\n", b"")
    assert SECRET not in printed(check_content(stack_text(AKS).encode() + f"  {key}: ".encode() + value))
