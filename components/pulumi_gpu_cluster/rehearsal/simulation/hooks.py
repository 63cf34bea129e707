"""What the hook Jobs of AMD's chart do to the cluster. Every other Job just succeeds."""

import base64
import gzip
import json

import yaml

from ...kube import is_terminating, name_of, namespace_of
from .world import PodOutcome, World, matches

SUCCEEDED, RUNNING = PodOutcome(exit_code=0), PodOutcome()


def run(world: World, job: str) -> PodOutcome:
    configs = world.api.all("deviceconfigs")
    match job:
        case "upgrade-crd":
            return _upgrade_definitions(world)
        case "check-leftover-deviceconfigs" if configs:
            return PodOutcome(exit_code=1, log="DeviceConfigs remain. Delete them before the chart.\n")
        case "delete-leftover-deviceconfigs" if configs:
            for config in configs:
                if not is_terminating(config):
                    world.api.delete("deviceconfigs", config)
            return RUNNING
        case "delete-custom-resource-definitions":
            definition = world.api.find("customresourcedefinitions", "deviceconfigs.amd.com")
            if definition:
                world.api.delete("customresourcedefinitions", definition)
    return SUCCEEDED


def _upgrade_definitions(world: World) -> PodOutcome:
    """Apply the CRDs from Helm's record of the pending release. The real Job has the same files in its image."""
    states = [{"owner": "helm", "status": status} for status in ("pending-upgrade", "pending-rollback")]
    pending = [secret for secret in world.api.all("secrets") if any(matches(secret, state) for state in states)]
    for secret in filter(None, (world.api.read("secrets", name_of(each), namespace_of(each)) for each in pending)):
        release = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
        for file in release["chart"]["files"] or ():
            if file["name"].startswith("crds/"):
                for definition in filter(None, yaml.safe_load_all(base64.b64decode(file["data"]))):
                    world.api.apply("customresourcedefinitions", definition)
    return SUCCEEDED if pending else RUNNING
