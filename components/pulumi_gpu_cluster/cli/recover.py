"""`gpu-cluster recover`: makes a stack ready for `pulumi up` after a kill, a lost cluster or expired credentials."""

import argparse
from pathlib import Path

from ..recovery.steps import recover
from ..state.cli import PulumiStack


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--stack", help="the Pulumi stack (default: the selected one)")
    parser.add_argument(
        "--kubeconfig",
        type=Path,
        help="new credentials, if the stored ones have expired (default: the config's)",
    )
    parser.epilog = "It removes the stack's lock, so make sure that no run is still going."


def run(args: argparse.Namespace) -> int:
    recover(PulumiStack(args.stack), args.kubeconfig)
    print("The stack is ready for `pulumi up` or `pulumi destroy`.")
    return 0
