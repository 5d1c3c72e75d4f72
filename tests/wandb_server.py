"""A stand-in for W&B's server on loopback, which can fail or hang on request."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """`fault` is None, an HTTP status, or "hang". It begins once a run is open, or at once with `fails_at_start`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.fault, self.fails_at_start = None, False
        self.runs, self.history, self.summary, self.exit_codes = {}, [], {}, []
        self.sweep, self.trials = {}, []
        self.requests = 0
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, request, client_address):
        """A client that gives up is what these tests are about."""

    def graphql(self, operation, given):
        if operation == "UpsertBucket":
            run = self.runs.setdefault(given["name"], {})
            run.update({key: value for key, value in given.items() if value is not None})
            project = {"id": "p", "name": run.get("project"), "entity": {"id": "e", "name": run.get("entity", "me")}}
            bucket = {"id": given["name"], "name": given["name"], "displayName": run.get("displayName")}
            return {"upsertBucket": {"bucket": {**bucket, "project": project, "config": "{}"}, "inserted": True}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.address}/upload"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if operation == "CreateArtifact":
            return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED", "artifactSequence": {}}}}
        if operation == "SweepWithRuns":
            return {"project": {"sweep": {"config": json.dumps(self.sweep), "runs": {"edges": []}}}}
        if operation == "CreateAgent":
            return {"createAgent": {"agent": {"id": "agent"}}}
        if operation == "Heartbeat":
            commands, self.trials = self.trials[:1], self.trials[1:]
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if operation == "ArtifactType":
            return {"project": None}
        if "viewer" in operation.lower():
            return {"viewer": {"id": "u", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}}
        return {}

    def file_stream(self, sent):
        files = sent.get("files", {})
        self.history += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            self.summary = json.loads(line)
        if sent.get("complete"):
            self.exit_codes.append(sent["exitcode"])
        return {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_PUT(self):
        self.do_POST()

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status, answer = 200, {}
        server.requests += 1
        if server.fault is not None and (server.runs or server.fails_at_start):
            if server.fault == "hang":
                server.closing.wait()
                return
            status = server.fault
        elif self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
            answer = {"data": server.graphql(operation, request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            answer = server.file_stream(json.loads(body))
        reply = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)
