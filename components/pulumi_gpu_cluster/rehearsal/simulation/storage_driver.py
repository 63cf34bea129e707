"""What the simulation asks of a CSI driver."""

from ...kube import Object, uid_of

SHARED_GIB = "GiB of shared storage"
"""The item under which a simulated cloud bills volumes."""


class DriverError(Exception):
    """A CSI driver refuses a call."""


class Driver:
    """A driver that grants every call, for storage that no simulated cloud bills. Each call may be repeated."""

    def create(self, claim: Object, gib: int, parameters: dict[str, str]) -> str:
        """Returns the volume's handle."""
        return uid_of(claim)

    def attributes(self, handle: str) -> dict[str, str]:
        """The `volumeAttributes` of the volume's PersistentVolume."""
        return {}

    def grow(self, handle: str, gib: int, secrets: dict[str, str]) -> None:
        """`secrets` is the content of the Secret that the PersistentVolume names for this, if any."""

    def delete(self, handle: str) -> None:
        pass
