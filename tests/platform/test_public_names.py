"""What a user's program imports stays where it was, and says what it is for."""

import ast
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import pulumi_gpu_cluster
from pulumi_gpu_cluster.spec.base import Model

PACKAGE = Path(pulumi_gpu_cluster.__file__).parent
RELEASED = Path(__file__).with_name("released_names.txt").read_text().splitlines()
"""By module, each name that a release's user docs show."""


def public_classes():
    for file in PACKAGE.rglob("*.py"):
        module = ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                yield module, node


def test_every_released_name_imports_from_where_it_did():
    missing = []
    for module, *names in map(str.split, RELEASED):
        missing += [f"{module}.{name}" for name in names if not hasattr(import_module(module), name)]
    assert missing == []


def test_every_public_class_says_what_it_is_for():
    exported = [node for _, node in public_classes() if node.name in pulumi_gpu_cluster.__all__]
    assert exported and [node.name for node in exported if not ast.get_docstring(node)] == []


def test_every_argument_says_what_it_is_for():
    silent = []
    for module, node in public_classes():
        if issubclass(getattr(import_module(module), node.name), Model):
            for field, following in pairwise([*node.body, None]):
                if isinstance(field, ast.AnnAssign) and not isinstance(following, ast.Expr):
                    silent.append(f"{module}.{node.name}.{field.target.id}")
    assert silent == []
