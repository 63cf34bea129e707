"""A user's unit tests on Pulumi's own mocks, which know nothing of this package."""

import subprocess
import sys

import grpc
import pytest

from pulumi_gpu_cluster.state.stored import engine_keeps_state, stored_resources
from pulumi_gpu_cluster.testing import run_program

USERS_TEST = """
import json
import pulumi

class Mocks(pulumi.runtime.Mocks):
    def new_resource(self, args):
        return f"{args.name}-id", args.inputs

    def call(self, args):
        raise NotImplementedError(args.token)

pulumi.runtime.set_mocks(Mocks(), project="acme")
from pulumi_gpu_cluster.program import main

pulumi.runtime.set_all_config({"gpu-cluster:cluster": json.dumps({"cloud": "nowhere"})})
try:
    main()
except pulumi.RunError as error:
    print(error)
"""


def test_a_refusal_is_raised_on_mocks_that_answer_no_function(tmp_path):
    done = subprocess.run([sys.executable, "-c", USERS_TEST], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "cluster.cloud: 'nowhere' is not one of the choices" in done.stdout


def test_an_engine_that_cannot_read_the_state_is_not_taken_for_an_empty_stack():
    def invoke(_args):
        raise grpc.RpcError

    with pytest.raises(grpc.RpcError):
        run_program(stored_resources, invoke=invoke)


@pytest.mark.parametrize(("answer", "expected"), [(None, False), ({"name": "test", "outputs": {}}, True)])
def test_an_empty_state_differs_from_none(answer, expected):
    assert run_program(engine_keeps_state, invoke=lambda _args: answer).result is expected
