"""One long-lived Kubernetes client, made once and never reloaded.

usage: client.py KUBECONFIG NAMESPACE [NO_PROXY]
Each line on stdin names a function below. Each answer is a line of JSON, with `error` if the call failed.
"""

import json
import sys
import uuid
from typing import Any

from kubernetes import client, config, stream, watch

kubeconfig, namespace, *no_proxy = sys.argv[1:]
settings = client.Configuration()
config.load_kube_config(kubeconfig, client_configuration=settings)
# The client must not hide a failure by trying again.
settings.retries = False
if no_proxy:
    settings.no_proxy = no_proxy[0]
api = client.ApiClient(settings)
core = client.CoreV1Api(api)


def work() -> dict[str, Any]:
    """Writes, reads and deletes an object, and says who the server took the client for."""
    name = uuid.uuid4().hex
    core.create_namespaced_config_map(namespace, {"metadata": {"name": name}, "data": {"key": name}})
    assert core.read_namespaced_config_map(name, namespace).data == {"key": name}
    core.delete_namespaced_config_map(name, namespace)
    user = client.AuthenticationV1Api(api).create_self_subject_review({}).status.user_info
    return {
        "user": user.username,
        "certificate": (user.extra or {}).get("authentication.kubernetes.io/credential-id"),
    }


def run_in_pod() -> dict[str, Any]:
    command = ["sh", "-c", "hostname; exit 5"]
    session = stream.stream(
        core.connect_get_namespaced_pod_exec,
        "box",
        "default",
        command=command,
        stdout=True,
        _preload_content=False,
    )
    session.run_forever(timeout=60)
    return {"stdout": session.read_stdout(), "code": session.returncode}


def watch_own_write() -> dict[str, Any]:
    name = uuid.uuid4().hex
    core.create_namespaced_config_map(namespace, {"metadata": {"name": name}})
    events = watch.Watch().stream(
        core.list_namespaced_config_map, namespace, field_selector=f"metadata.name={name}"
    )
    first = next(events)["type"]
    core.delete_namespaced_config_map(name, namespace)
    return {"events": [first, next(events)["type"]]}


for line in sys.stdin:
    try:
        print(json.dumps(globals()[line.strip()]()))
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}))
