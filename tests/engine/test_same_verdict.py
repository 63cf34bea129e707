"""`check` and the real `pulumi preview` read awkward files alike."""

import json

import yaml

from pulumi_gpu_cluster.stackfile.reading import check_file
from stack_files import AKS, pool, stack_text

# Our program as far as its verdict, so that no cloud is needed.
PROGRAM = """\
from pathlib import Path
from pulumi_gpu_cluster.program import read_args

Path("read.json").write_text(read_args().model_dump_json(exclude={"registry_password", "kubeconfig"}))
"""
TRAIN = "pools: {train: {gpu: mi300x}}"
AWKWARD = "x-base: &base {gpu: MI300X, nodes: '2', spot: no}\n" + stack_text("""
    gpu-cluster:cluster: {cloud: AKS, location: France Central, kubernetesVersion: 1.35, name: , protect: ~}
    pools:
      train:
        <<: *base
        labels: {a: true, b: 7, c: yes, d: '010', e: '', f: '1.10', 5: g}
        taints:
        hourlyPrice: 48.50
      serve: *base
    amd:
      operatorVersion: 1.5.1
      driver: {version: 6.4}
      helmValues:
        numbers: [1.30, 010, 08, 0x1F, 0b11, 1_000, 1e3, 1234e56, 1e999, 1., .5, -0.0, 18446744073709551616]
        words: [On, ~, '', 1:30, _1, <<, =, '2026-01-02']
        tls: {secure: true}
    skypilot: false
    maxHourlyCost: 1_000
    teams:
    gate: '{"timeoutSeconds": 60}'
""")
ACCEPTED = [AWKWARD.encode(), AWKWARD.replace("\n", "\r\n").encode("utf-8-sig")]
REFUSED = [
    stack_text(
        "cluster: {cloud: aks, location: eastus2, kubernetesVersion: 1.30}",
        "pools: {train: {gpu: mi300x, nodes: 010, labels: {a: 1.10, b: 010, c: 1.0, d: 2026-01-02, e: , f:g}}}",
        "amd: {driver: {version: 30.20}, helmValues: {token: {secure: CIPHERTEXT}}}",
        "registryPassword: hunter2",
        "maxHourlyCost: {secure: CIPHERTEXT}",
    ),
    stack_text(AKS) + f"gpu-cluster:{TRAIN}\n---\n" + stack_text(TRAIN),
]
UNREADABLE_TO_PULUMI = [pool("nodes: 1, nodes: 2"), pool("hourlyPrice: .inf"), pool("quotaFamily: a?b")]


def test_the_same_verdict(rehearse):
    stack = rehearse({"cluster": {"cloud": "crusoe", "location": "us-east1-a"}})
    stack.set_secret("other:secret", "hunter2")
    (stack.project / "__main__.py").write_text(PROGRAM)
    file = stack.project / f"Pulumi.{stack.stack}.yaml"
    made = yaml.safe_load(file.read_text())
    salt, ciphertext = f"encryptionsalt: {made['encryptionsalt']}", made["config"]["other:secret"]["secure"]

    for content in ACCEPTED:
        file.write_bytes(content + salt.encode())
        spec = check_file(file).spec
        stack.pulumi("preview").check()
        assert json.loads((stack.project / "read.json").read_text()) == json.loads(spec.model_dump_json())

    for text in REFUSED:
        file.write_text(f"{salt}\n{text.replace('CIPHERTEXT', ciphertext)}")
        errors = [problem for problem in check_file(file).problems if not problem.warning]
        preview = stack.pulumi("preview")
        assert errors and preview.exit_code
        for problem in errors:
            assert problem.key in preview.output and problem.message in preview.output, preview.output
        assert preview.output.count("fix: ") == len(errors), preview.output
        assert "hunter2" not in preview.output and "Traceback" not in preview.output

    for text in UNREADABLE_TO_PULUMI:
        file.write_text(f"{salt}\n{text}")
        assert "getting stack configuration" in stack.pulumi("preview").output
        assert check_file(file).spec is None
