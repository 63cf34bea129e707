"""Downloads AMD's published charts, and keeps the files that tests hold our objects against. `make charts` runs it."""

import io
import json
import re
import sys
import tarfile
from urllib.parse import urljoin

import httpx
import yaml

from pulumi_gpu_cluster.catalog.charts import AMD_OPERATOR, AMD_RELEASES
from pulumi_gpu_cluster.rehearsal.tools.cache import cache_directory

FILES = {
    "values.yaml": "values.yaml",
    "deviceconfig-crd.yaml": "crds/deviceconfig-crd.yaml",
    "kmm-values.yaml": "charts/kmm/values.yaml",
    "nfd-values.yaml": "charts/node-feature-discovery/values.yaml",
    "nfd-crds.yaml": "charts/node-feature-discovery/crds/nfd-api-crds.yaml",
}
RULE = ("/templates/nfd-default-rule.yaml", "/templates/gpu-nfd-default-rule.yaml")  # renamed in v1.4.0


def downloads():
    return cache_directory() / "upstream"


def pci_labels(template):
    """The PCI ids that earn a node each of the two labels. The template's only directives switch it on or off."""
    manifest = next(yaml.safe_load_all(re.sub(r"\{\{.*\}\}", "", template)))
    labels = {}
    for rule in manifest["spec"]["rules"]:
        for label in rule["labels"]:
            if label.endswith(("/amd-gpu", "/amd-vgpu")):
                features = [feature for option in rule["matchAny"] for feature in option["matchFeatures"]]
                labels[label] = sorted({id for each in features for id in each["matchExpressions"]["device"]["value"]})
    return labels


def download(repository, folder):
    """Nothing is written unless every release arrives."""
    files, labels = {}, {}
    with httpx.Client(follow_redirects=True, timeout=30) as http:
        index = yaml.safe_load(http.get(f"{repository}/index.yaml").raise_for_status().text)
        urls = {entry["version"]: entry["urls"][0] for entry in index["entries"][AMD_OPERATOR.name]}
        for release in AMD_RELEASES:
            archive = http.get(urljoin(f"{repository}/", urls[release])).raise_for_status().content
            with tarfile.open(fileobj=io.BytesIO(archive)) as chart:
                for name, path in FILES.items():
                    files[f"{release}/{name}"] = chart.extractfile(f"{AMD_OPERATOR.name}/{path}").read()
                (rule,) = [name for name in chart.getnames() if name.endswith(RULE)]
                labels[release] = pci_labels(chart.extractfile(rule).read().decode())
    files["pci-labels.json"] = json.dumps(labels).encode()
    for name, content in files.items():
        (folder / "amd" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "amd" / name).write_bytes(content)


if __name__ == "__main__":
    repository = (sys.argv[1:] or [AMD_OPERATOR.repository])[0].rstrip("/")
    try:
        download(repository, downloads())
    except httpx.HTTPError as error:
        sys.exit(f"cannot download AMD's charts from {repository}: {error}\n  fix: name a mirror with ARGS=URL")
    print(f"The schemas of {len(AMD_RELEASES)} releases are in {downloads()}.")
