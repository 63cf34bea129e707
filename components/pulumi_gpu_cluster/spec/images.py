"""Image names as a kubelet reads them, which is by the grammar of github.com/distribution/reference."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import InvalidValue, Problem
from .quoting import shown

MAX_REPOSITORY = 255
_HOST_PART = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
_HOST = rf"({_HOST_PART}(\.{_HOST_PART})*|\[[a-fA-F0-9:]+\])(:\d+)?"
_PATH_PART = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_TAG = r"\w[\w.-]{0,127}"
_DIGEST = r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}"


class ImageName(NamedTuple):
    """The parts of an image reference: registry/repository:tag@digest."""

    registry: str
    repository: str
    tag: str | None
    digest: str | None


def parse_image(text: str) -> ImageName:
    """Fills in Docker Hub's host and `library/`. Raises InvalidValue where a pod would get InvalidImageName."""

    def require(pattern: str, part: str, fix: str) -> None:
        if not re.fullmatch(pattern, part, re.ASCII):
            raise InvalidValue(f"{shown(text)} is not an image name that a kubelet accepts", fix)

    require(r"\S{1,1024}", text, "give one name with no spaces, such as rocm/pytorch:latest")
    require(r"(?![^/]*://).*", text, "remove the scheme")
    require(r"(?!docker:(?!\d+/).*[/:]).*", text, "remove `docker:`, which only SkyPilot's image_id takes")
    require(r"(?![0-9a-f]{64}$).*", text, "give the image's name, not its id")
    name, at, digest = text.partition("@")
    if at:
        require(_DIGEST, digest, "after '@' give only a digest: sha256: and 64 lower-case hexadecimal digits")
    registry, path = _split_registry(name)
    repository, colon, tag = path.partition(":")
    require(f"{_HOST}|{_PATH_PART}", registry, "start it with a host, and a port only if that is a number")
    require(rf"{_PATH_PART}(/{_PATH_PART})*", repository, "write the repository in lower case, such as rocm/pytorch")
    require(f".{{1,{MAX_REPOSITORY}}}", repository, f"keep the repository to {MAX_REPOSITORY} characters")
    if colon:
        require(_TAG, tag, "give one tag of up to 128 letters, digits, '_', '.' and '-'")
    return ImageName(registry, repository, tag or None, digest or None)


def _split_registry(name: str) -> tuple[str, str]:
    first, slash, rest = name.partition("/")
    has_host = slash and (first == "localhost" or re.search("[.:A-Z]", first))
    if has_host and first not in ("docker.io", "index.docker.io"):
        return first, rest
    path = rest if has_host else name
    return "docker.io", path if "/" in path else f"library/{path}"


def image_name_problems(key: str, text: str) -> Iterator[Problem]:
    try:
        parse_image(text)
    except InvalidValue as invalid:
        yield Problem(key, invalid.message, invalid.fix)
