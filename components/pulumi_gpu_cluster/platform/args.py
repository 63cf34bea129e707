"""A stack file's keys, with its secrets."""

from ..component import TextInput
from ..spec.stack import StackSpec


class GpuClusterArgs(StackSpec):
    registry_password: TextInput | None = None
    kubeconfig: TextInput | None = None
    """Of an existing cluster, as text."""
