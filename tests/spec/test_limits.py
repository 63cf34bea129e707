"""Each limit admits what is at it and refuses what is past it, before doing the work that it guards against."""

import json
import os
import threading
import tracemalloc

import pytest

from pulumi_gpu_cluster.spec.stack import MAX_POOLS
from pulumi_gpu_cluster.stackfile.reading import check_file
from pulumi_gpu_cluster.stackfile.rules import MAX_PROBLEMS
from pulumi_gpu_cluster.stackfile.yaml_reader import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from stack_files import AKS, errors, pool, result_for, spec_of, stack_text


def values(text):
    return stack_text(AKS, "pools: {train: {gpu: mi300x}}", f"amd: {{helmValues: {text}}}")


def refusal(text):
    (problem,) = errors(text)
    return problem.message


def test_size():
    full = pool("nodes: 1").ljust(MAX_BYTES, "#")
    assert spec_of(full)
    assert "larger than 1,000,000 bytes" in refusal(full + "#")


def test_an_endless_file_is_not_read_to_its_end(tmp_path):
    os.mkfifo(pipe := tmp_path / "Pulumi.endless.yaml")

    def feed():
        with pytest.raises(BrokenPipeError), pipe.open("wb", buffering=0) as file:
            while True:
                file.write(b"#" * 65536)

    threading.Thread(target=feed, daemon=True).start()
    assert "larger than" in check_file(pipe).problems[0].message


@pytest.mark.parametrize("as_json", [False, True])
def test_nesting(as_json):
    def nested(depth):
        amd = '{"helmValues": ' + '{"a": ' * (depth - 2) + "1" + "}" * (depth - 1)
        return stack_text(AKS, f"amd: {json.dumps(amd) if as_json else amd}")

    assert spec_of(nested(MAX_DEPTH))
    assert "nested more than 32 deep" in refusal(nested(MAX_DEPTH + 1))
    assert errors(nested(50_000))


def test_nesting_through_aliases():
    chain = ", ".join(f"a{n + 1}: &a{n + 1} [[[*a{n}]]]" for n in range(2000))
    assert "nested more than" in refusal(values(f"{{a0: &a0 1, {chain}}}"))


def test_values():
    assert spec_of(values(f"{{a: [{'1, ' * (MAX_VALUES - 100)}]}}"))
    assert "more than 50,000 values" in refusal(values(f"{{a: [{'1, ' * MAX_VALUES}]}}"))


def test_a_billion_laughs():
    levels = ", ".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]" for n in range(9))
    assert "more than 100 times" in refusal(values(f"{{a0: &a0 lol, {levels}}}"))


def test_long_text_counts_each_time_that_it_is_used():
    assert "expand" in refusal(values(f"{{a: &a {'x' * 500_000}, b: [{'*a, ' * 1000}]}}"))


def test_a_huge_key_is_not_copied_for_each_value_under_it():
    text = values(f"{{? {'k' * 500_000} : [{'1, ' * 2000}]}}")
    tracemalloc.start()
    spec_of(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000_000


def test_pools():
    def pools(count):
        entries = ", ".join(f"p{n}: {{gpu: mi300x, selector: {{rack: r{n}}}}}" for n in range(count))
        return stack_text("cluster: {cloud: existing}", "amd: {driver: {source: host}}", f"pools: {{{entries}}}")

    assert len(spec_of(pools(MAX_POOLS)).gpu_pools) == 200
    assert "more than 200 pools" in refusal(pools(MAX_POOLS + 1))


@pytest.mark.parametrize("entry", ["k{}: 1", "k{}: 2026-01-02", "k{}:1"])
def test_problems(entry):
    result = result_for(pool(", ".join(entry.format(n) for n in range(10_000))))
    assert len(result.problems) == MAX_PROBLEMS + 1
    assert "more than 100 problems" in result.problems[0].message
    assert result.spec is None
