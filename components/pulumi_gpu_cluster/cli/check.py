"""`gpu-cluster check`: validates stack files with no engine, credentials or network."""

import argparse
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import cast

from ..review.formats import FORMATS
from ..review.report import reports


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a stack file, or a folder of them")
    parser.add_argument("--format", choices=FORMATS, default="text", help="github prints annotations for Actions")
    parser.add_argument("--base", metavar="GIT_REF", help="show the cost change and disruptions since this commit")


def run(args: argparse.Namespace) -> int:
    found = reports(args.files, args.base)
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # a file may hold any character
    print(FORMATS[args.format](found))
    return 0 if all(report.valid for report in found) else 1
