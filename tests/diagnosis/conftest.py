"""A read-only fake of the API server, for states that a rehearsed cluster does not get into."""

import json
import os
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from pulumi_gpu_cluster.cli import main
from pulumi_gpu_cluster.diagnosis.gate import wait
from pulumi_gpu_cluster.spec.taints import Taint
from pulumi_gpu_cluster.spec.values import value_at

NFD = "feature.node.kubernetes.io/"
KMM = "kmm.node.kubernetes.io/"
POOL = "pulumi-gpu-cluster/pool"
DRA_KINDS = ("resourceslices", "resourceclaims", "deviceclasses")


def _ready(truth):
    return [{"type": "Ready", "status": str(truth)}]


class FakeCluster:
    def __init__(self):
        self.objects = {kind: {} for kind in ("nodes", "daemonsets", "pods", "deviceconfigs", "secrets")}
        self.objects |= {kind: {} for kind in ("serviceaccounts", "events", *DRA_KINDS)}
        self.logs, self.events, self.requests = {}, [], []
        self.failures = {}
        """Part of a path -> the HTTP status to answer with."""

    def add(self, kind, name, namespace=None, metadata=(), **body):
        item = {"metadata": {"name": name, "namespace": namespace, **dict(metadata)}, **body}
        self.objects[kind][name] = item
        return item

    def node(self, name, labels=(), offers=(), taints=(), ready=True, age=86400, capacity=None, **spec):
        created = datetime.fromtimestamp(time.time() - age, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        version = str(len(self.events) + 1)
        labels = {key: value for key, value in dict(labels).items() if value is not None}
        counts = {resource: str(count) for resource, count in dict(offers).items()}
        node = self.add(
            "nodes",
            name,
            metadata={"labels": labels, "creationTimestamp": created, "resourceVersion": version},
            spec={"taints": [Taint.parse(taint)._asdict() for taint in taints], **spec},
            status={"allocatable": counts, "capacity": capacity or counts, "conditions": _ready(ready)},
        )
        self.events.append({"type": "MODIFIED", "object": node})

    def remove_node(self, name):
        node = self.objects["nodes"].pop(name)
        metadata = node["metadata"] | {"resourceVersion": str(len(self.events) + 1)}
        self.events.append({"type": "DELETED", "object": {"metadata": metadata}})

    def daemon_set(self, name, namespace="kube-amd-gpu", on=(), labels=None, state=None, **pod):
        labels = labels or {"app": name}
        spec = {"selector": {"matchLabels": labels}, "template": {"spec": pod}}
        self.add("daemonsets", name, namespace, spec=spec)
        for node in on:
            self.pod(f"{name}-{node}", node, labels, namespace, state, owner=name)

    def pod(self, name, node, labels, namespace="kube-amd-gpu", state=None, owner=""):
        containers = [{"name": "main", "state": {"waiting": {"reason": state}} if state else {"running": {}}}]
        self.add(
            "pods",
            name,
            namespace,
            {"labels": labels, "ownerReferences": [{"name": owner}]},
            spec={"nodeName": node, "containers": containers},
            status={"phase": "Running", "conditions": _ready(not state), "containerStatuses": containers},
        )

    def workload(self, name, gpus, node="", resource="amd.com/gpu", **spec):
        """A user's pod, which runs if it has a node."""
        containers = [{"name": "main", "resources": {"limits": {resource: str(gpus)} if gpus else {}}}]
        status = {"phase": "Running" if node else "Pending"}
        return self.add("pods", name, "team", spec={"nodeName": node, "containers": containers, **spec}, status=status)

    def event(self, about, reason, message=""):
        self.add("events", f"{about}.{reason}", involvedObject={"name": about}, reason=reason, message=message)

    def device_config(self, name="train", status=(), **spec):
        spec = {"selector": {f"{NFD}amd-gpu": "true"}, "driver": {"version": "6.4"}} | spec
        self.add("deviceconfigs", name, "kube-amd-gpu", spec=spec, status=dict(status))

    def amd_node(self, name, labels=(), gpus=8, **options):
        """A working node of the pool `train`, unless told otherwise. A label of None is left off."""
        usual = {
            POOL: "train",
            f"{NFD}amd-gpu": "true",
            f"{NFD}pci-1200_1002.present": "true",
            f"{KMM}kube-amd-gpu.train.ready": "",
            f"{KMM}version-module.kube-amd-gpu.train": "6.4",
            "amd.com/gpu.driver-version": "6.12.12",
            "skypilot.co/accelerator": "mi300x",
        }
        options.setdefault("offers", {} if gpus is None else {"amd.com/gpu": gpus})
        self.node(name, usual | dict(labels), **options)

    def amd_operator(self, *nodes, state=None):
        self.device_config()
        self.daemon_set("train-device-plugin", on=nodes, labels={"daemonset-name": "train"}, state=state)
        self.daemon_set("node-feature-discovery-worker", "nfd")

    def answer(self, path, query):
        if status := next((status for part, status in self.failures.items() if part in path), None):
            return status, json.dumps({"message": f"refused with {status}"})
        *parents, last = path.split("/")
        if last == "version":
            return 200, '{"major": "1"}'
        if last == "log":
            return 200, self.logs.get(parents[-1], "")
        if "watch" in query:
            time.sleep(0.05)
            events = self.events[int(query["resourceVersion"]) :]
            wanted = [each for each in events if each["type"] == "ERROR" or _matches(each["object"], query)]
            return 200, "".join(json.dumps(each) + "\n" for each in wanted)
        if last in self.objects:
            found = [item for item in list(self.objects[last].values()) if _matches(item, query)]
            start = int(query.get("continue", 0))
            end = start + int(query["limit"])
            metadata = {"resourceVersion": str(len(self.events)), "continue": str(end) if end < len(found) else ""}
            return 200, json.dumps({"metadata": metadata, "items": found[start:end]})
        item = self.objects.get(parents[-1], {}).get(last)
        return (200, json.dumps(item)) if item else (404, "{}")


def _matches(item, query):
    labels = item["metadata"].get("labels", {})
    terms = {*labels, *(f"{key}={value}" for key, value in labels.items())}
    wanted = set(filter(None, query.get("labelSelector", "").split(",")))
    fields = [term.split("=") for term in query.get("fieldSelector", "").split(",") if term and "!=" not in term]
    return wanted <= terms and all(value_at(item, path) == value for path, value in fields)


@pytest.fixture
def fake(tmp_path):
    cluster = FakeCluster()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):  # any other method is answered with 501
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            cluster.requests.append((url.path, query, self.headers["Accept"]))
            status, body = cluster.answer(url.path, query)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cluster.kubeconfig = json.dumps(
            {
                "current-context": "lab",
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
                "clusters": [{"name": "lab", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
                "users": [{"name": "lab", "user": {"token": "kube-token-in-a-test"}}],
            }
        )
        cluster.file = tmp_path / "kubeconfig"
        cluster.file.write_text(cluster.kubeconfig)
        yield cluster
        server.shutdown()


@pytest.fixture(autouse=True)
def no_ambient_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)  # no public CA is needed, and reading them all is most of a test


@pytest.fixture
def quick_polls(monkeypatch):
    monkeypatch.setattr(wait, "pause", lambda seconds: time.sleep(seconds / 10))


@pytest.fixture
def doctor(fake, capsys):
    """Runs the command, and returns its JSON with `exit` and the findings' `ids` added."""

    def run(*flags):
        code = main(["doctor", "--kubeconfig", str(fake.file), "--format", "json", *flags])
        report = json.loads(capsys.readouterr().out)
        return report | {"exit": code, "ids": [finding["id"] for finding in report["findings"]]}

    return run
