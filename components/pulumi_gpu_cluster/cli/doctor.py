"""`gpu-cluster doctor`: reads a live cluster and tells why its GPUs are not schedulable."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from ..diagnosis.findings import offer
from ..diagnosis.snapshot import Snapshot, printable
from ..diagnosis.survey import Survey, survey
from ..errors import Problem, Refusal
from ..kube import Kube, KubeError
from ..kubeconfig import merged_kubeconfig, portable_kubeconfig

FAULT, INCOMPLETE = 1, 3
_ROWS = 40


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", type=Path, metavar="FILE", help="default: $KUBECONFIG, or ~/.kube/config")
    parser.add_argument("--context", metavar="NAME", help="default: the kubeconfig's current one")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--no-skypilot", action="store_true", help="do not check SkyPilot's node label")
    parser.epilog = f"Exits 0 when healthy, {FAULT} on a fault, {INCOMPLETE} when a lacking permission may hide one."


def run(args: argparse.Namespace) -> int:
    try:
        kube = Kube(json.dumps(portable_kubeconfig(merged_kubeconfig(args.kubeconfig), args.context)))
    except KubeError as error:
        raise Refusal(Problem("", str(error), "name a working one with --kubeconfig and --context")) from None
    try:
        with kube:
            if not kube.get("/version"):
                raise KubeError(f"{kube.server} is not a Kubernetes API server", 404)
            result = survey(Snapshot(kube), with_skypilot=not args.no_skypilot)
    except KubeError as error:
        fix = "check that the cluster is up and reachable" if error.passing else "log in again, or check the kubeconfig"
        raise Refusal(Problem("", printable(str(error)), fix)) from None
    print(_as_json(result) if args.format == "json" else _as_text(result))
    return FAULT if result.findings else 0 if result.complete else INCOMPLETE


def _as_json(result: Survey) -> str:
    findings = [
        {key: getattr(each.cause, key) for key in ("id", "stage", "message", "fix", "command")}
        | {"nodes": each.nodes, "log": each.log}
        for each in result.findings
    ]
    document = {
        "healthy": result.complete and not findings,
        "complete": result.complete,
        "nodes": [asdict(row) for row in result.nodes],
        "findings": findings,
        "notes": result.notes,
    }
    return json.dumps(document, indent=2)


def _as_text(result: Survey) -> str:
    if count := len(result.findings):
        verdict = f"{count} fault{'s' * (count > 1)} found."
    else:
        verdict = "No fault found." if result.complete else "No fault found in what could be read."
    notes = "\n".join(f"note: {note}" for note in result.notes)
    return "\n\n".join(filter(None, [_table(result), *map(str, result.findings), notes, verdict]))


def _table(result: Survey) -> str:
    nodes = sorted(result.nodes, key=lambda row: row.stage == "ready")
    rows = [(row.name, row.pool or "-", offer(row.gpus) or "0", row.stage) for row in nodes[:_ROWS]]
    if not rows:
        return ""
    rows.insert(0, ("NODE", "POOL", "GPUS", "STAGE"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if rest := nodes[_ROWS:]:
        ready = sum(row.stage == "ready" for row in rest)
        lines.append(f"and {len(rest)} more, {ready} of them ready; --format json lists all")
    return "\n".join(lines)
