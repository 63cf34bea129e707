"""Says what bills when a destroy begins, since Pulumi runs no program then and may stop at any step."""

import pulumi
from pulumi import dynamic

from ..providers.base import Properties, Provider


class BillProvider(Provider):
    """Stores a text in the state, and logs it when the resource is deleted."""

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("bill", props)

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        """A pool that has been deleted is no reason for an update, or no preview after its removal would be clean."""
        leaving = news.get("leaving", [])  # a refresh compares a stored resource with itself
        return dynamic.DiffResult(olds["text"] != news["text"] or leaving not in ([], olds.get("leaving")))

    def delete(self, _id: str, props: Properties) -> None:
        pulumi.log.info("\n".join([props["text"], *props.get("leaving", ())]))


class BillNotice(dynamic.Resource, module="gpu-cluster", name="BillNotice"):
    """Prints `text` as it is deleted, so make it depend on all that the text names."""
