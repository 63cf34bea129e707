"""Loads keys and defaults from where Crusoe's own tools find them, and signs requests."""

import base64
import hmac
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from .errors import CrusoeError

ENDPOINT = "https://api.cloud.crusoe.ai/v1"
_FORMER_ENDPOINTS = ("https://api.crusoecloud.com/v1alpha5", "https://api.crusoecloud.com/v1")


def canonical_query(pairs: Iterable[tuple[str, str]]) -> str:
    """The query string, sorted by key alone. The URL must carry this very text, or Crusoe answers 401."""
    return urlencode(sorted(pairs, key=lambda pair: pair[0]))


def _profile() -> tuple[dict[str, Any], str]:
    """The chosen profile, and what to say if the keys turn out to be missing."""
    try:
        config = tomllib.loads((Path.home() / ".crusoe" / "config").read_text(encoding="utf-8-sig"))
    except OSError:
        return {}, "there is no ~/.crusoe/config to read"
    except ValueError:  # its text may quote a key
        return {}, "~/.crusoe/config is not valid TOML"
    name = str(os.environ.get("CRUSOE_PROFILE") or config.get("profile") or "default")
    profile = config.get(name)
    if not isinstance(profile, dict):
        profile = {}
    return profile, f"~/.crusoe/config has none in a profile [{name}]"


@dataclass(frozen=True)
class Settings:
    """The keys and defaults from the CRUSOE_* environment variables and ~/.crusoe/config."""

    access_key_id: str = field(repr=False)
    secret_key: str = field(repr=False)
    endpoint: str = ENDPOINT
    default_project: str = ""
    """The name or id of the project to use if the stack names none."""
    ssh_public_key_file: str = ""

    @classmethod
    def load(cls) -> Self:
        profile, why_not = _profile()

        def setting(name: str) -> str:
            return str(os.environ.get(f"CRUSOE_{name.upper()}") or profile.get(name) or "").strip()

        key, secret, endpoint = setting("access_key_id"), setting("secret_key"), setting("api_endpoint").rstrip("/")
        if not (key and secret):
            raise CrusoeError(f"no Crusoe keys: {why_not}", fix="set CRUSOE_ACCESS_KEY_ID and CRUSOE_SECRET_KEY")
        if not re.fullmatch(r"[!-~]+", key) or not re.fullmatch(r"([\w-]{4})*([\w-]{2,3}=*)?", secret, re.ASCII):
            raise CrusoeError("the Crusoe keys are malformed", fix="copy both again, whole and without quotes")
        if endpoint and not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?(/[\w./-]*)?", endpoint, re.ASCII):
            raise CrusoeError("the Crusoe endpoint is not a URL", fix=f"unset it, or use one such as {ENDPOINT}")
        if endpoint in ("", *_FORMER_ENDPOINTS):
            endpoint = ENDPOINT
        return cls(key, secret, endpoint, setting("default_project"), str(profile.get("ssh_public_key_file", "")))

    def authorization(self, method: str, path: str, query: str, timestamp: str) -> str:
        """The Authorization header that signs one request."""
        message = "".join(f"{part}\n" for part in (path, query, method, timestamp))
        mac = hmac.digest(base64.urlsafe_b64decode(self.secret_key + "=="), message.encode(), "sha256")
        return f"Bearer 1.0:{self.access_key_id}:{base64.urlsafe_b64encode(mac).decode().rstrip('=')}"

    def ssh_public_key(self) -> str:
        if not self.ssh_public_key_file:
            return ""
        fix = "correct ssh_public_key_file in ~/.crusoe/config, or set cluster.crusoe.sshPublicKey"
        try:
            key = Path(os.path.expandvars(self.ssh_public_key_file)).expanduser().read_text().strip()
        except (OSError, ValueError):
            raise CrusoeError(f"cannot read {self.ssh_public_key_file}", fix=fix) from None
        if not key.startswith(("ssh-", "ecdsa-", "sk-")):
            raise CrusoeError(f"{self.ssh_public_key_file} is not a public key", fix=fix)
        return key
