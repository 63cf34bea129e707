"""Builds a Go program from its modules."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ...errors import Problem, Refusal
from .cache import output_of, report_progress
from .conda import conda_env


@dataclass(frozen=True)
class GoProgram:
    """A Go program that is built from source when its release cannot be downloaded."""

    name: str
    version: str
    folder: str
    """Its folder in the cache, which no downloaded release shares."""
    package: str
    """The import path of its main package."""
    version_symbol: str
    """The variable that the linker sets to the version."""
    minutes: int
    """About how long the build takes on two cores."""
    sources: dict[str, str]
    """The files of the wrapper module that it is built from, by name."""
    chart: str = ""
    """Its Helm chart, relative to its main package. The build copies it to `chart` in its folder."""
    remedy: str = "install Pulumi (https://www.pulumi.com/docs/install/) or Go 1.26, and try again"
    """What to do if the build fails."""


def build(program: GoProgram, directory: Path) -> None:
    """Build the program into `bin` in this directory, with the Go on PATH or else conda-forge's."""
    go = shutil.which("go") or conda_env("go", ["go-nocgo=1.26"]) / "bin" / "go"
    source = directory / "source"
    source.mkdir()
    for name, text in program.sources.items():
        (source / name).write_text(text)
    report_progress(
        f"Building {program.name} {program.version} from its Go modules: about {program.minutes} minutes on two cores"
    )
    flags = ["-v", "-mod=mod", "-buildvcs=false", "-ldflags", f"-s -w -X {program.version_symbol}={program.version}"]
    command = [str(go), "build", *flags, "-o", str(directory / "bin" / program.name), program.package]
    # With GOTOOLCHAIN, an older Go fetches the version needed.
    env = os.environ | {"CGO_ENABLED": "0", "GOWORK": "off", "GOTOOLCHAIN": "auto"}
    lines = []
    with subprocess.Popen(command, cwd=source, env=env, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            lines.append(line)
            if len(lines) % 250 == 0:
                report_progress(f"  {len(lines)} modules and packages done")
    if process.returncode:
        raise Refusal(Problem("", f"could not build {program.name}:\n{''.join(lines[-10:]).rstrip()}", program.remedy))
    if program.chart:
        package = output_of([str(go), "-C", str(source), "list", "-f", "{{.Dir}}", program.package], env).strip()
        chart = Path(package, program.chart)
        for file in chart.rglob("*.*"):  # One by one, since copytree would keep the module's folders read-only.
            copy = directory / "chart" / file.relative_to(chart)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
