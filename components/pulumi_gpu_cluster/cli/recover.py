"""`gpu-cluster recover`: makes a stack ready for `pulumi up` after a run was killed or its cluster was deleted."""

import argparse

from ..pulumi_cli import PulumiStack
from ..recovery.steps import recover


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--stack", help="the Pulumi stack (default: the selected one)")
    parser.epilog = "It takes the stack's lock away, so make sure that no run is still going."


def run(args: argparse.Namespace) -> int:
    recover(PulumiStack(args.stack))
    print("The stack is ready for `pulumi up` or `pulumi destroy`.")
    return 0
