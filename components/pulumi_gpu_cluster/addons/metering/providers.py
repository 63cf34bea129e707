"""The steps of metering that no Kubernetes object expresses."""

from contextlib import suppress
from pathlib import Path

from pulumi import dynamic

from ...errors import Refusal
from ...in_cluster.meter.holds import Namespace
from ...kube import Kube, KubeError
from ...providers.base import Properties, Provider, RepeatedStep, changed, failures
from ..namespace import forget_if_unreachable
from .books import import_books, last_import, load_books


class HoldReleaseProvider(Provider):
    """Lifts a namespace's hold on delete. The meter then no longer governs the namespace, so nothing else would."""

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["namespace"], props)

    read = staticmethod(forget_if_unreachable)

    def delete(self, namespace: str, props: Properties) -> None:
        with Kube(props["kubeconfig"]) as kube:
            Namespace(namespace, props["queued"]).lift_hold(kube)


class LedgerImportProvider(RepeatedStep):
    """Imports a saved ledger once. Later runs do not need the file, and the days stay when the key is removed."""

    def check(self, olds: Properties, news: Properties) -> dynamic.CheckResult:
        """Reads a newly named file, so that a preview refuses a wrong one before anything bills."""
        try:
            if olds.get("file") != news["file"]:
                load_books(Path(news["file"]), "ledgerFile")
        except Refusal as refusal:
            return dynamic.CheckResult(news, list(failures(refusal.problems)))
        return dynamic.CheckResult(news, [])

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        """Reports a change also if the cluster does not record the import, so that an interrupted one is finished."""
        with suppress(KubeError), Kube(olds["kubeconfig"], timeout=10) as kube:
            return dynamic.DiffResult(bool(changed(olds, news)) or last_import(kube)["file"] != news["file"])
        return super().diff(_id, olds, news)

    def create(self, props: Properties) -> dynamic.CreateResult:
        with Kube(props["kubeconfig"]) as kube:
            if last_import(kube)["file"] != props["file"]:
                import_books(kube, load_books(Path(props["file"]), "ledgerFile"), props["file"])
        return dynamic.CreateResult("ledger", props)
