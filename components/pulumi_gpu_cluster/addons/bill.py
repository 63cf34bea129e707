"""Says what bills when a destroy begins, since Pulumi runs no program then and may stop at any step."""

import pulumi
from pulumi import dynamic

from ..providers.base import Properties, Provider


class BillProvider(Provider):
    """Stores a text in the state, and logs it when the resource is deleted."""

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("bill", props)

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        """Reports a change of the text, or a new `leaving` list, which names the pools that are being removed.

        A list that becomes empty is no change. Otherwise the preview after a pool's removal would show an update.
        """
        leaving = news.get("leaving", [])  # a refresh compares a stored resource with itself
        return dynamic.DiffResult(olds["text"] != news["text"] or leaving not in ([], olds.get("leaving")))

    def delete(self, _id: str, props: Properties) -> None:
        pulumi.log.info("\n".join([props["text"], *props.get("leaving", ())]))


class BillNotice(dynamic.Resource, module="gpu-cluster", name="BillNotice"):
    """Prints `text` when it is deleted. Make it depend on every resource that the text names."""
