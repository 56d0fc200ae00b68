"""What the table's operators are written with. It runs in their pods, with the standard library."""

import base64
import json
import os
import ssl
import threading
import time
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
CERTIFICATES = "/tmp/k8s-webhook-server/serving-certs"


def api(method, path, body=None):
    """`{ns}` in the path is the pod's namespace. A refusal is logged, and gives an empty dict."""
    context = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    address = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    connection = HTTPSConnection(*address, context=context)
    headers = {
        "Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}",
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    path = path.format(ns=(ACCOUNT / "namespace").read_text())
    connection.request(method, path, body and json.dumps(body), headers)
    reply = connection.getresponse()
    answer = json.load(reply)
    if reply.status >= 400 and reply.status != 409:
        print("error:", answer["message"], flush=True)
        return {}
    return answer


def create(group_path, plural, name, **fields):
    path = f"/{group_path}/namespaces/{{ns}}/{plural}"
    return api("POST", path, {"metadata": {"name": name}, **fields})


def job_succeeded(name, command, **pod):
    """Start a Job from this image, with the pod's volumes mounted at /NAME."""
    mounts = [{"name": it["name"], "mountPath": f"/{it['name']}"} for it in pod.get("volumes", ())]
    container = {"name": "job", "image": os.environ["IMAGE"], "volumeMounts": mounts}
    pod |= {
        "restartPolicy": "Never",
        "containers": [container | {"command": ["sh", "-c", command]}],
    }
    path = f"/apis/batch/v1/namespaces/{{ns}}/jobs/{name}"
    create("apis/batch/v1", "jobs", name, spec={"template": {"spec": pod}})
    return api("GET", path).get("status", {}).get("succeeded")


def serve(port=8081, answer=lambda _: {}, *, tls=False):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.dumps(answer(request and json.loads(request))).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("", port), Handler)
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"{CERTIFICATES}/tls.crt", f"{CERTIFICATES}/tls.key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def webhook(port=9443, *, refusal=None, default=None):
    """Answer admission reviews. `default` is the spec to give to each object."""

    def answer(review):
        request = review.pop("request")
        response = {"allowed": not refusal, "status": {"message": refusal}}
        if default:
            patch = json.dumps([{"op": "add", "path": "/spec", "value": default}]).encode()
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
        return review | {"response": response | {"uid": request["uid"]}}

    serve(port, answer, tls=True)


def reconcile(work=lambda: True):
    """Serve the probe, and mark each Widget ready once `work` has succeeded."""
    serve()
    widgets = f"/apis/{os.environ['GROUP']}/v1/namespaces/{{ns}}/widgets"
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    while True:
        for widget in api("GET", widgets).get("items", ()):
            if "status" not in widget and work():
                api("PATCH", f"{widgets}/{widget['metadata']['name']}", ready)
        time.sleep(1)
