"""A small client for the OCI distribution API. Only a registry's own explicit error counts as a definite no."""

import re
from contextlib import suppress

import httpx

from ...errors import LoginRefused, RegistryError
from ...spec.images import parse_image

REQUEST_ERRORS = (httpx.HTTPError, httpx.InvalidURL)
"""The errors of a failed request. Never show their text, since it may quote a header or a proxy's password."""

_MANIFESTS = ", ".join(
    [
        "application/vnd.oci.image.index.v1+json",
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.docker.distribution.manifest.v2+json",
    ]
)
_ABSENT = {"MANIFEST_UNKNOWN", "NAME_UNKNOWN", "NOT_FOUND"}  # the last is Harbor's


class Repository:
    """The repository of an image, such as rocm/pytorch on docker.io."""

    def __init__(self, http: httpx.Client, image: str, login: list[str] | None) -> None:
        """`login` is a username and its password."""
        host, self._name, tag, digest = parse_image(image)
        self._reference = digest or tag or "latest"
        self._http = http
        self._login = (login[0], login[1]) if login else None
        self._api = httpx.URL(f"https://{'registry-1.docker.io' if host == 'docker.io' else host}/v2/")

    def has_image(self) -> bool:
        """Whether the repository has the image's tag or digest."""
        url, headers = self._url(f"manifests/{self._reference}"), {"Accept": _MANIFESTS, **self._auth_header("pull")}
        response = self._http.head(url, headers=headers)  # which, unlike a GET, is not one of Docker Hub's pulls
        if not response.is_success:
            response = self._http.get(url, headers=headers)
        if response.is_success or (response.status_code == 404 and _error_codes(response) & _ABSENT):
            return response.is_success
        raise RegistryError(f"HTTP {response.status_code}")  # a node may have credentials of its own

    def can_push(self) -> bool:
        """Whether the login may push. It starts an empty upload, which it cancels or the registry lets expire."""
        headers = self._auth_header("push,pull")
        response = self._http.post(self._url("blobs/uploads/"), headers=headers)
        if response.status_code == 202:
            with suppress(*REQUEST_ERRORS):
                upload = response.url.join(response.headers.get("location", ""))
                if upload.netloc == self._api.netloc:
                    self._http.delete(upload, headers=headers)
            return True
        if response.status_code == 405 or (response.status_code in (401, 403, 404) and _error_codes(response)):
            return False
        raise RegistryError(f"HTTP {response.status_code}")

    def tags(self) -> list[str]:
        """Returns the repository's tags, or an empty list if the registry does not list them."""
        response = self._http.get(self._url("tags/list"), headers=self._auth_header("pull"))
        with suppress(ValueError, LookupError, TypeError):
            return [str(tag) for tag in response.json()["tags"]]
        return []

    def _url(self, path: str) -> httpx.URL:
        return self._api.join(f"./{self._name}/{path}")

    def _auth_header(self, actions: str) -> dict[str, str]:
        """Logs in as the registry's challenge asks, and returns the header for later requests."""
        response = self._http.get(self._api)
        scheme, _, rest = response.headers.get("www-authenticate", "").partition(" ")
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', rest))
        if response.is_success or (scheme.lower() == "basic" and not self._login):
            return {}
        if scheme.lower() == "basic":
            accepted = self._raise_for_status(self._http.get(self._api, auth=self._login))
            return {"Authorization": accepted.request.headers["Authorization"]}
        if scheme.lower() != "bearer" or not challenge.get("realm", "").startswith("https://"):
            raise RegistryError(f"HTTP {response.status_code}")
        scope = {"service": challenge.get("service", ""), "scope": f"repository:{self._name}:{actions}"}
        realm = httpx.URL(challenge["realm"]).copy_merge_params(scope)
        granted = self._raise_for_status(self._http.get(realm, auth=self._login))
        with suppress(ValueError, LookupError, AttributeError):
            return {"Authorization": f"Bearer {granted.json().get('token') or granted.json()['access_token']}"}
        raise RegistryError("no token")

    def _raise_for_status(self, response: httpx.Response) -> httpx.Response:
        """Raises unless the request succeeded. Only a 401 refuses the login, since a firewall may answer 403."""
        if response.status_code == 401 and self._login:
            raise LoginRefused
        if not response.is_success:
            raise RegistryError(f"HTTP {response.status_code}")
        return response


def _error_codes(response: httpx.Response) -> set[str]:
    """Returns the codes of a registry's error response, or none if something else has answered."""
    with suppress(ValueError, LookupError, TypeError):
        return {error["code"] for error in response.json()["errors"]}
    return set()
