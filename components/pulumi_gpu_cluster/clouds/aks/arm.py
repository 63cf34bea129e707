"""A client of Azure Resource Manager, for what the provider has no function for."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import httpx
import pulumi
from pulumi_azure_native import authorization
from pydantic import TypeAdapter, ValidationError

from ...errors import NO_ANSWER, ApiError
from ...kube.client import with_retries
from ...providers.base import Properties, without
from ...spec.values import value_at

T = TypeVar("T")
ENDPOINTS = {
    "usgov": "https://management.usgovcloudapi.net",
    "china": "https://management.chinacloudapi.cn",
    "public": "https://management.azure.com",
}
AKS_API = "2025-09-01"
OPERATION_SECONDS = 2 * 3600  # the provider's own limit
_FINAL_STATES = ("Succeeded", "Failed", "Canceled")
_tls = cache(httpx.create_ssl_context)  # reading the CA bundle takes longer than most requests


class AzureError(ApiError):
    """Azure refused a request, failed at it, or gave no usable answer."""


@contextmanager
def provider_call() -> Iterator[None]:
    """Turns the failure of a provider function into an AzureError."""
    try:
        yield
    except Exception as error:
        if type(error) is not Exception:  # the SDK raises a plain Exception, so any subclass is a bug
            raise
        not_found = re.search(r"(Status\w*[=:]|RESPONSE) ?404|NotFound", str(error))  # only the text has the status
        raise AzureError(str(error), 404 if not_found else None) from None


class Arm:
    """A client of Azure Resource Manager that gets its token from the azure-native provider."""

    def __init__(self, parent: pulumi.Resource | None) -> None:
        options = pulumi.InvokeOptions(parent=parent)
        with provider_call():
            token = authorization.get_client_token(opts=options).token
            subscription = authorization.get_client_config(options).subscription_id
        if not (token and subscription):
            raise AzureError("the provider gave no token")
        self._headers = {"Authorization": f"Bearer {token}"}
        self._endpoint = _endpoint().rstrip("/")
        self.subscription = f"/subscriptions/{subscription}"

    def list(self, model: type[T], path: str, version: str, under: str = "value", **params: str) -> list[T]:
        """Lists resources of the subscription, following every page."""
        items: list[T] = []
        providers = f"{self._endpoint}{self.subscription}/providers"
        url = str(httpx.URL(f"{providers}/{path}", params={"api-version": version, **params}))
        while url:
            if httpx.URL(url).host != httpx.URL(self._endpoint).host:
                raise AzureError("its next page is on another host")  # which must not get the token
            page = _request("GET", url, self._headers)
            try:
                items += TypeAdapter(list[model]).validate_python(page.get(under))  # type: ignore[valid-type]
            except ValidationError:
                raise AzureError("the answer was not understood") from None
            url = page.get("nextLink")
        return items

    def find(self, id: str) -> Properties | None:
        """The location and properties of the AKS cluster or agent pool with this ARM id; None where there is none."""
        try:
            found = self._send("GET", id)
        except AzureError as error:
            if error.status == 404:
                return None
            raise
        return {"location": found.get("location"), **found["properties"]}

    def delete_pool(self, id: str) -> None:
        """Drains and deletes an agent pool, and returns once it is gone."""
        self._wait_for_turn(id)
        if not self.find(id):
            return
        self._send("DELETE", id)
        pool = self._wait_for(id)
        if pool:
            raise AzureError(_failure(pool))

    def shrink_pool(self, id: str, most: int) -> None:
        """Lowers an agent pool's count and bounds to `most` where they are above it, and returns once that is done."""
        self._wait_for_turn(id)
        found = self.find(id)
        if not found:
            return
        fewest = min(found.get("minCount", 0) if found.get("enableAutoScaling") else found["count"], most)
        pool = without(found, "location", "minCount", "maxCount")
        pool |= {"count": min(max(found["count"], fewest), most), "enableAutoScaling": fewest < most}
        if fewest < most:
            pool |= {"minCount": fewest, "maxCount": most}
        self._send("PUT", id, {"properties": pool})
        scaled = self._wait_for(id)
        if scaled and scaled["provisioningState"] != "Succeeded":
            raise AzureError(_failure(scaled))

    def _send(self, method: str, id: str, body: Properties | None = None) -> Any:
        return _request(method, f"{self._endpoint}/{id.lstrip('/')}?api-version={AKS_API}", self._headers, body)

    def _wait_for_turn(self, pool_id: str) -> None:
        """AKS answers 409 while the cluster or any of its pools has an operation running."""
        self._wait_for(pool_id.rsplit("/", 2)[0])

    def _wait_for(self, id: str) -> Properties | None:
        """The cluster or pool once no operation runs in it."""
        deadline, seconds = time.monotonic() + OPERATION_SECONDS, 0.1
        while (found := self.find(id)) and is_busy(found):
            if time.monotonic() > deadline:
                raise AzureError(f"an operation still runs after {OPERATION_SECONDS // 3600} hours")
            time.sleep(seconds)
            seconds = min(2 * seconds, 15)
        return found


def is_busy(resource: Properties) -> bool:
    """Whether an operation runs on a pool, on a cluster, or on one of a cluster's pools."""
    parts = [resource, *resource.get("agentPoolProfiles", ())]
    return any(part.get("provisioningState", "Succeeded") not in _FINAL_STATES for part in parts)


def _failure(pool: Properties) -> str:
    error = value_at(pool, "status.provisioningError")
    return f"{error['code']}: {error['message']}" if error else f"the operation ended as {pool['provisioningState']}"


def _endpoint() -> str:
    config = pulumi.Config("azure-native")
    host = config.get("metadataHost") or os.environ.get("ARM_METADATA_HOSTNAME")
    if host:
        base = host if "://" in host else f"https://{host}"
        metadata = _request("GET", f"{base.rstrip('/')}/metadata/endpoints?api-version=2022-09-01")
        if "resourceManager" not in metadata:
            raise AzureError(f"{host} names no resource manager")
        return str(metadata["resourceManager"])
    environment = (config.get("environment") or os.environ.get("ARM_ENVIRONMENT", "")).lower()
    return next((url for name, url in ENDPOINTS.items() if name in environment), ENDPOINTS["public"])


@with_retries
def _request(method: str, url: str, headers: dict[str, str] | None = None, body: Properties | None = None) -> Any:
    try:
        response = httpx.request(method, url, headers=headers, json=body, timeout=60, verify=_tls())
    except httpx.HTTPError as error:
        timed_out = isinstance(error, httpx.TimeoutException)  # another minute's wait would not help
        raise AzureError(type(error).__name__, None if timed_out else NO_ANSWER) from None
    if not response.is_success:
        status = response.status_code
        reason = f"{status} {response.reason_phrase}"
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            refusal = response.json()
            refusal = refusal.get("error", refusal)  # AKS leaves the wrapper out
            reason += f", {refusal['code']}: {refusal['message']}"
        raise AzureError(reason, status)
    try:
        return response.json() if response.content else {}
    except ValueError:
        raise AzureError("the answer is not JSON") from None
