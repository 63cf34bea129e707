"""Every field of AMD's DeviceConfig, as the CRDs of its releases declare them.

A mapping lists an object's fields, or has the one key "*" where any key will do. A list holds the shape of its items.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Value:
    """A field that has no fields of its own."""

    types: tuple[type, ...] = (str,)
    """The Python types that the value may have."""
    choices: tuple[str, ...] = ()
    """The allowed values of an enum; empty for any other field."""
    pattern: str = ""
    """A regular expression that a string must match."""
    example: str = ""
    """A string that matches the pattern, for error messages."""
    minimum: int | None = None
    maximum: int | None = None
    required: bool = False
    names: Literal["Secret", "ConfigMap", "image", None] = None
    """The kind of object that the value refers to by name, if any."""


FieldSchema = Value | dict[str, "FieldSchema"] | list["FieldSchema"]


def _one_of(choices: str) -> Value:
    return Value(choices=tuple(choices.split()))


_WORD = r"[a-z0-9]+(?:[._-][a-z0-9]+)*"
_DRIVER_WORD = r"[$a-zA-Z0-9_]+(?:[._-][$a-zA-Z0-9_]+)*"
_TAG_AND_DIGEST = r"(?::[a-z0-9._-]+)?(?:@[a-zA-Z0-9]+:[a-f0-9]+)?"
_NUMBER = r"(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"
_ACTIONS = "Replace Keep Drop HashMod LabelMap LabelDrop LabelKeep Lowercase Uppercase KeepEqual DropEqual"

TEXT, FLAG, INTEGER, COUNT = Value(), Value((bool,)), Value((int,)), Value((int,), minimum=0)
REQUIRED = Value(required=True)
IMAGE = Value(
    pattern=rf"({_WORD}(:[0-9]+)?)(/{_WORD})*{_TAG_AND_DIGEST}", example="docker.io/acme/plugin:1.0", names="image"
)
PATH = Value(pattern=r"(/[^/\0]+)*(/)?", example="/var/lib/kubelet")
QUANTITY = Value((int, str), pattern=rf"{_NUMBER}(([KMGTPE]i)|[numkMGTPE]|([eE]{_NUMBER}))?", example="500m")
PULL_POLICY = _one_of("Always IfNotPresent Never")
TLS_VERSION = _one_of("TLS10 TLS11 TLS12 TLS13")
DRIVER_TYPES = "container vf-passthrough pf-passthrough"

TEXTS: FieldSchema = [TEXT]
TEXT_MAP: FieldSchema = {"*": TEXT}
SECRET: FieldSchema = {"name": Value(names="Secret")}
CONFIG_MAP: FieldSchema = {"name": Value(names="ConfigMap")}
SECRET_KEY: FieldSchema = {"name": Value(names="Secret"), "key": REQUIRED, "optional": FLAG}
CONFIG_MAP_KEY: FieldSchema = {"name": Value(names="ConfigMap"), "key": REQUIRED, "optional": FLAG}
TOLERATIONS: FieldSchema = [
    {"effect": TEXT, "key": TEXT, "operator": TEXT, "tolerationSeconds": INTEGER, "value": TEXT}
]
ROLLOUT: FieldSchema = {"maxUnavailable": INTEGER, "upgradeStrategy": _one_of("RollingUpdate OnDelete")}
REGISTRY_TLS: FieldSchema = {"insecure": FLAG, "insecureSkipTLSVerify": FLAG}
CONTAINER: dict[str, FieldSchema] = {"image": IMAGE, "imagePullPolicy": PULL_POLICY, "imageRegistrySecret": SECRET}
OPERAND: dict[str, FieldSchema] = {**CONTAINER, "enable": FLAG, "selector": TEXT_MAP, "upgradePolicy": ROLLOUT}
DELETION: dict[str, FieldSchema] = {"force": FLAG, "gracePeriodSeconds": INTEGER, "timeoutSeconds": COUNT}
DRAIN: FieldSchema = {**DELETION, "ignoreDaemonSets": FLAG, "ignoreNamespaces": TEXTS}
RELABELINGS: FieldSchema = [
    {
        "action": _one_of(f"{_ACTIONS.lower()} {_ACTIONS}"),
        "modulus": INTEGER,
        "regex": TEXT,
        "replacement": TEXT,
        "separator": TEXT,
        "sourceLabels": [Value(pattern="[a-zA-Z_][a-zA-Z0-9_]*", example="gpu_id")],
        "targetLabel": TEXT,
    }
]
SERVICE_MONITOR: FieldSchema = {
    "attachMetadata": {"node": FLAG},
    "authorization": {"credentials": SECRET_KEY, "type": TEXT},
    "bearerTokenFile": TEXT,
    "enable": FLAG,
    "honorLabels": FLAG,
    "honorTimestamps": FLAG,
    "interval": Value(pattern="([0-9]+)(ms|s|m|h)", example="30s"),
    "labels": TEXT_MAP,
    "metricRelabelings": RELABELINGS,
    "relabelings": RELABELINGS,
    "tlsConfig": {
        "ca": {"configMap": CONFIG_MAP_KEY, "secret": SECRET_KEY},
        "caFile": TEXT,
        "cert": {"configMap": CONFIG_MAP_KEY, "secret": SECRET_KEY},
        "certFile": TEXT,
        "insecureSkipVerify": FLAG,
        "keyFile": TEXT,
        "keySecret": SECRET_KEY,
        "maxVersion": TLS_VERSION,
        "minVersion": TLS_VERSION,
        "serverName": TEXT,
    },
}

SPEC: dict[str, FieldSchema] = {
    "commonConfig": {
        "imageRegistrySecrets": [SECRET],
        "initContainerImage": Value(names="image"),
        "utilsContainer": CONTAINER,
    },
    "configManager": {**OPERAND, "config": CONFIG_MAP, "configManagerTolerations": TOLERATIONS},
    "devicePlugin": {
        "devicePluginArguments": TEXT_MAP,
        "devicePluginImage": IMAGE,
        "devicePluginImagePullPolicy": PULL_POLICY,
        "devicePluginTolerations": TOLERATIONS,
        "enableDevicePlugin": FLAG,
        "enableNodeLabeller": FLAG,
        "hostNetwork": FLAG,
        "imageRegistrySecret": SECRET,
        "kubeletSocketPath": PATH,
        "nodeLabellerArguments": TEXTS,
        "nodeLabellerImage": IMAGE,
        "nodeLabellerImagePullPolicy": PULL_POLICY,
        "nodeLabellerTolerations": TOLERATIONS,
        "upgradePolicy": ROLLOUT,
    },
    "draDriver": {**OPERAND, "cmdLineArguments": TEXT_MAP, "tolerations": TOLERATIONS},
    "driver": {
        "amdgpuInstallerRepoURL": TEXT,
        "blacklist": FLAG,
        "driverType": _one_of(DRIVER_TYPES),
        "enable": FLAG,
        "image": Value(
            pattern=rf"({_WORD}(:[0-9]+)?)(/{_DRIVER_WORD})*{_TAG_AND_DIGEST}", example="docker.io/acme/driver"
        ),
        "imageBuild": {
            "baseImageRegistry": TEXT,
            "baseImageRegistryTLS": REGISTRY_TLS,
            "gpgKeyURL": TEXT,
            "packageRepoURL": TEXT,
            "sourceImageRepo": TEXT,
        },
        "imageRegistrySecret": SECRET,
        "imageRegistryTLS": REGISTRY_TLS,
        "imageSign": {"certSecret": SECRET, "keySecret": SECRET},
        "kernelModuleConfig": {"loadArgs": TEXTS, "parameters": TEXTS, "unloadArgs": TEXTS},
        "tolerations": TOLERATIONS,
        "upgradePolicy": {
            "enable": FLAG,
            "maxParallelUpgrades": COUNT,
            "maxUnavailableNodes": Value((int, str)),
            "nodeDrainPolicy": DRAIN,
            "podDeletionPolicy": DELETION,
            "rebootRequired": FLAG,
        },
        "useSourceImage": FLAG,
        "version": TEXT,
        "vfioConfig": {"deviceIDs": TEXTS},
    },
    "metricsExporter": {
        **OPERAND,
        "config": CONFIG_MAP,
        "hostNetwork": FLAG,
        "nodePort": Value((int,), minimum=30000, maximum=32767),
        "podAnnotations": TEXT_MAP,
        "podResourceAPISocketPath": PATH,
        "port": INTEGER,
        "prometheus": {"serviceMonitor": SERVICE_MONITOR},
        "rbacConfig": {
            "clientCAConfigMap": CONFIG_MAP,
            "disableHttps": FLAG,
            "enable": FLAG,
            "image": IMAGE,
            "secret": SECRET,
            "staticAuthorization": {"clientName": TEXT, "enable": FLAG},
        },
        "resource": {
            "claims": [{"name": REQUIRED, "request": TEXT}],
            "limits": {"*": QUANTITY},
            "requests": {"*": QUANTITY},
        },
        "serviceAnnotations": TEXT_MAP,
        "serviceType": _one_of("ClusterIP NodePort"),
        "tolerations": TOLERATIONS,
    },
    "remediationWorkflow": {
        "autoStartWorkflow": FLAG,
        "config": CONFIG_MAP,
        "configMapImage": IMAGE,
        "enable": FLAG,
        "maxParallelWorkflows": COUNT,
        "nodeDrainPolicy": DRAIN,
        "nodeRemediationLabels": TEXT_MAP,
        "nodeRemediationTaints": [{"effect": REQUIRED, "key": REQUIRED, "timeAdded": TEXT, "value": TEXT}],
        "rebootTimeout": Value(pattern=r"([0-9]+(\.[0-9]+)?(s|m|h))+", example="15m"),
        "testerImage": IMAGE,
        "ttlForFailedWorkflows": Value(pattern=r"([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+", example="24h"),
    },
    "selector": TEXT_MAP,
    "testRunner": {
        **OPERAND,
        "config": CONFIG_MAP,
        "logsLocation": {"hostPath": TEXT, "logsExportSecrets": [SECRET], "mountPath": TEXT},
        "tolerations": TOLERATIONS,
    },
}

# fmt: off
FIELDS_SINCE = {
    field: version
    for version, fields in {
        "v1.3.0": "configManager devicePlugin.devicePluginArguments devicePlugin.nodeLabellerArguments",
        "v1.3.1": "driver.tolerations driver.imageBuild",
        "v1.4.0": "driver.driverType driver.kernelModuleConfig driver.vfioConfig "
                  "metricsExporter.podResourceAPISocketPath",
        "v1.4.1": "driver.useSourceImage driver.imageBuild.sourceImageRepo metricsExporter.podAnnotations "
                  "metricsExporter.serviceAnnotations metricsExporter.resource",
        "v1.5.0": "draDriver remediationWorkflow commonConfig.imageRegistrySecrets devicePlugin.enableDevicePlugin "
                  "devicePlugin.hostNetwork devicePlugin.kubeletSocketPath metricsExporter.hostNetwork "
                  "driver.imageBuild.packageRepoURL driver.imageBuild.gpgKeyURL "
                  "driver.upgradePolicy.nodeDrainPolicy.ignoreDaemonSets "
                  "driver.upgradePolicy.nodeDrainPolicy.ignoreNamespaces",
    }.items()
    for field in fields.split()
}
# fmt: on
"""The fields that v1.2.2 lacks, and the release that added each."""

PLUGIN_FLAGS = {"resource_naming_strategy": ["single", "mixed"], "driver_type": DRIVER_TYPES.split()}
"""The only flags and values that the operator's validator allows in `devicePluginArguments`."""
