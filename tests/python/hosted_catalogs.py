"""Stand-ins for the hosted Iceberg catalogs, each with its storage, on the loopback address.

Each enforces the rules that its page in docs/catalogs/ lists, and notes every breach. PyIceberg applies the commits.
`POST /SERVICE` on the port that this prints starts one. Under `/control` a test steers and inspects it, and under
`/reader` is the same catalog with no login.
"""

import base64
import functools
import json
import re
import secrets
import subprocess
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from pydantic import TypeAdapter
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.schema import Schema
from pyiceberg.table import DataScan
from pyiceberg.table.metadata import TableMetadata, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import TableRequirement, TableUpdate, update_table_metadata

from hosted_storage import REGION, TABLE_BUCKET_SUFFIX, Grant, Reply, Request, Store, StoreIO, path_of, signature_fault

Json = dict[str, Any]
REQUIREMENTS, UPDATES = TypeAdapter(tuple[TableRequirement, ...]), TypeAdapter(tuple[TableUpdate, ...])
OWN_KEY = Grant("", secret="hunter2-own", token="hunter2/session+=")
FOLDER = Path(sys.argv[1])


def serve(answer: Callable[[Request], Reply], lock: threading.Lock) -> int:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_any(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            try:
                with lock:
                    reply = answer(Request(self.command, self.path, self.headers, body))
            except Reply as refusal:
                reply = refusal
            except Exception:
                traceback.print_exc()
                reply = Reply(400, {"error": {"message": traceback.format_exc(limit=-1)}})
            content = reply.body if isinstance(reply.body, bytes | str) else json.dumps(reply.body)
            content = content.encode() if isinstance(content, str) else content
            self.send_response(reply.status)
            for name, value in (reply.headers | {"content-length": str(len(content))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_any

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *_: Any) -> None:
            """The client may have been stopped."""

    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[60], daemon=True).start()
    return server.server_port


class Catalog:
    """What the protocol says, for one namespace."""

    cloud, base, prefix = "s3", "", "lake"
    has_transactions = False
    endpoints: tuple[str, ...] = ()
    token_path: str | None = None

    def __init__(self) -> None:
        self.store, lock = Store(self.cloud), threading.Lock()
        self.has_namespace = False
        self.tables: dict[str, tuple[str, TableMetadata]] = {}
        self.tokens: dict[str, float] = {}
        self.lifetime = 3600
        self.throttled_commits = 0
        self.closed_until: dict[str, float] = {}
        self.port, self.storage_port = serve(self.answer, lock), serve(self.answer_storage, lock)

    def error(self, status: int, kind: str, message: str) -> Reply:
        return Reply(status, {"error": {"message": message, "type": kind, "code": status}})

    def require(self, holds: Any, rule: str, status: int = 400) -> None:
        if not holds:
            self.store.breaches.append(rule)
            raise self.error(status, "BadRequestException", rule)

    def admit(self, request: Request) -> None:
        if time.time() > self.tokens.get(request.bearer, 0):
            raise self.error(401, "NotAuthorizedException", f"{request.bearer} has expired")

    def takes_scope(self, scope: str) -> bool:
        return True

    def throttle(self, request: Request) -> Reply:
        self.closed_until[request.path] = time.time() + 1
        return Reply(429, self.error(429, "Throttled", "Quota exceeded").body, {"retry-after": "1"})

    def folder(self, table: str, request: Json) -> str:
        return request["location"]

    def check_commit(self, before: TableMetadata, updates: list[Json]) -> None:
        pass

    def credentials(self, folder: str) -> Json:
        """What a loaded table has besides, if the client asks for credentials."""
        return {}

    def grant(self, folder: str) -> tuple[str, Grant, str]:
        """A new name for credentials, what they allow, and when they expire."""
        name, grant = f"hunter2+{secrets.token_hex(8)}", Grant(f"{path_of(folder)}/", time.time() + self.lifetime)
        self.store.grants[name] = grant
        self.store.counts["vended"] += 1
        return name, grant, str(int(grant.expires_at * 1000))

    def s3_keys(self, folder: str) -> Json:
        name, grant, expiry = self.grant(folder)
        keys = {"access-key-id": name, "secret-access-key": grant.secret, "session-token": grant.token}
        return {f"s3.{key}": value for key, value in (keys | {"session-token-expires-at-ms": expiry}).items()}

    def answer_storage(self, request: Request) -> Reply:
        return self.store.answer(request)

    def answer(self, request: Request) -> Reply:
        if request.path.startswith("/control/"):
            return Reply(200, self.control(request.path.split("/")[2:]))
        if request.path == self.token_path:
            return self.issue_token(request)
        base = "/reader" if request.path.startswith("/reader/") else self.base
        if base != "/reader":
            self.admit(request)
        if request.path == f"{base}/v1/config":
            listed = {"endpoints": self.endpoints} if self.endpoints and base != "/reader" else {}
            return Reply(200, {"defaults": {"prefix": self.prefix}, "overrides": {}} | listed)
        self.require(request.path.startswith(f"{base}/v1/{self.prefix}/"), f"no such path: {request.path}", 404)
        self.require(time.time() >= self.closed_until.get(request.path, 0) or not request.body, "Retry-After")
        if request.method == "POST" and self.throttled_commits:
            self.throttled_commits -= 1
            self.store.counts["throttled"] += 1
            return self.throttle(request)
        path = [unquote(part) for part in request.path.removeprefix(f"{base}/v1/{self.prefix}/").split("/")]
        wants_credentials = base != "/reader" and "vended" in request.headers.get("x-iceberg-access-delegation", "")
        return Reply(200, self.route(path, json.loads(request.body or "null"), request.query, wants_credentials))

    def route(self, path: list[str], body: Any, query: dict[str, str], wants_credentials: bool) -> Json:
        match path, body:
            case ["namespaces"], dict():
                self.has_namespace = True
                return body
            case ["namespaces", *_], _ if not self.has_namespace:
                raise self.error(404, "NoSuchNamespaceException", "It does not exist")
            case ["namespaces", name], None:
                return {"namespace": [name], "properties": {}}
            case ["namespaces", name, "tables"], None:
                after = query.get("pageToken", "").removeprefix("a b/+=")
                later = sorted(table for table in self.tables if table > after)
                more = {"next-page-token": f"a b/+={later[0]}"} if later[1:] else {}
                return {"identifiers": [{"namespace": [name], "name": table} for table in later[:1]]} | more
            case ["namespaces", _, "tables"], _:
                return self.create(body)
            case ["namespaces", _, "tables", table, *_], _ if table not in self.tables:
                raise self.error(404, "NoSuchTableException", "It does not exist")
            case ["namespaces", _, "tables", table], None:
                return self.load(table) | (
                    self.credentials(self.tables[table][1].location) if wants_credentials else {}
                )
            case ["namespaces", _, "tables", table, "credentials"], None if self.endpoints:
                self.store.counts["renewed"] += 1
                return {"storage-credentials": self.credentials(self.tables[table][1].location)["storage-credentials"]}
            case ["namespaces", _, "tables", table], _:
                self.save(table, self.updated(table, body))
                return self.load(table)
            case ["transactions", "commit"], _ if self.has_transactions:
                changes = [(change["identifier"]["name"], change) for change in body["table-changes"]]
                for table, metadata in [(table, self.updated(table, change)) for table, change in changes]:
                    self.save(table, metadata)
                return {}
        self.require(False, f"there is no endpoint {path}", 404)

    def issue_token(self, request: Request) -> Reply:
        form = dict(parse_qsl(request.body.decode()))
        if form["client_secret"] != "hunter2-client":
            return Reply(401, {"error": "invalid_client"})
        if not self.takes_scope(form["scope"]):
            return Reply(400, {"error": "invalid_scope", "error_description": "The scope is invalid"})
        token = f"hunter2-{secrets.token_hex(8)}"
        self.tokens[token] = time.time() + self.lifetime
        self.store.counts["tokens"] += 1
        return Reply(200, {"access_token": token, "token_type": "bearer", "expires_in": self.lifetime})

    def create(self, request: Json) -> Json:
        if (table := request["name"]) in self.tables:
            raise self.error(409, "AlreadyExistsException", "It exists")
        self.require(not request.get("stage-create"), "staged creation")
        schema, folder = Schema.model_validate(request["schema"]), self.folder(table, request)
        layout = UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER
        self.save(table, new_table_metadata(schema, *layout, folder, request["properties"]))
        return self.load(table)

    def load(self, table: str) -> Json:
        location = self.tables[table][0]
        return {"metadata-location": location, "metadata": json.loads(self.tables[table][1].model_dump_json())}

    def updated(self, table: str, change: Json) -> TableMetadata:
        location, before = self.tables[table]
        try:
            for requirement in REQUIREMENTS.validate_python(change["requirements"]):
                requirement.validate(before)
        except CommitFailedException as error:
            raise self.error(409, "CommitFailedException", str(error)) from error
        self.check_commit(before, change["updates"])
        return update_table_metadata(before, UPDATES.validate_python(change["updates"]), True, location)

    def save(self, table: str, metadata: TableMetadata) -> None:
        location = f"{metadata.location}/metadata/00000-{uuid.uuid4()}.metadata.json"
        self.store.put(path_of(location), metadata.model_dump_json().encode())
        self.tables[table] = location, metadata

    def control(self, words: list[str]) -> Any:
        match words:
            case ["rows", table]:
                rows = DataScan(self.tables[table][1], StoreIO(self.store)).to_arrow().to_pylist()
                return sorted(list(row.values()) for row in rows)
            case ["set", name, number]:
                setattr(self, name, int(number))
            case ["grant-own"]:
                self.store.grants["own"] = OWN_KEY
            case ["drop-tables"]:
                self.tables.clear()
            case ["move-checkpoint"]:
                moved = self.store.objects.items()
                self.store.objects = {path.replace("/alluvia_checkpoint/_", "/_"): it for path, it in moved}
            case ["revoke"]:
                self.tokens.clear()
                for name, grant in self.store.grants.items():
                    grant.expires_at = grant.expires_at if name == "own" else 0
            case ["remove-orphans"]:
                for location, metadata in self.tables.values():
                    self.remove_orphans(location, metadata)
        facts = {"breaches": self.store.breaches, "files": sorted(self.store.objects)}
        return facts | {"counts": self.store.counts}

    def remove_orphans(self, location: str, metadata: TableMetadata) -> None:
        io, needed = StoreIO(self.store), {location}
        for snapshot in metadata.snapshots:
            manifests = snapshot.manifests(io)
            needed |= {snapshot.manifest_list} | {manifest.manifest_path for manifest in manifests}
            needed |= {entry.data_file.file_path for it in manifests for entry in it.fetch_manifest_entry(io)}
        inside = {path for path in self.store.objects if path.startswith(f"{path_of(metadata.location)}/")}
        for path in inside - set(map(path_of, needed)):
            self.store.counts["orphans"] += 1
            del self.store.objects[path]


class Aws(Catalog):
    base, service = "/iceberg", ""

    def __init__(self) -> None:
        super().__init__()
        self.store.grants["own"] = OWN_KEY

    def admit(self, request: Request) -> None:
        fault = signature_fault(request, OWN_KEY, self.service) if request.key_id == "own" else "Missing token"
        if fault:
            raise Reply(403, {"message": fault})


class Glue(Aws):
    service, prefix = "glue", "catalogs/123456789012"

    def throttle(self, request: Request) -> Reply:
        return Reply(400, {"message": "Rate exceeded"}, {"x-amzn-errortype": "ThrottlingException"})

    def folder(self, table: str, request: Json) -> str:
        self.require(request.get("location", "").startswith("s3://"), "Location information cannot be null")
        return request["location"]


class S3Tables(Aws):
    service, prefix = "s3tables", quote(f"arn:aws:s3tables:{REGION}:123456789012:bucket/tables", safe="")

    def error(self, status: int, kind: str, message: str) -> Reply:
        return super().error(status, "NotFoundException" if status == 404 else kind, message)

    def route(self, path: list[str], body: Any, query: dict[str, str], wants_credentials: bool) -> Json:
        names = path[1::2] + ([body["name"]] if "name" in (body or {}) else [])
        self.require(all(re.fullmatch(r"[a-z0-9]([a-z0-9_]*[a-z0-9])?", name) for name in names), f"{names}")
        return super().route(path, body, query, wants_credentials)

    def folder(self, table: str, request: Json) -> str:
        self.require("location" not in request, "a location was given")
        return f"s3://{secrets.token_hex(8)}{TABLE_BUCKET_SUFFIX}"


def openssl(*arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["openssl", *arguments], input=given, capture_output=True, cwd=FOLDER)


@functools.cache
def google_key() -> Json:
    openssl("genrsa", "-out", "google.key", "2048").check_returncode()
    key = {"private_key": (FOLDER / "google.key").read_text(), "private_key_id": "1"}
    return key | {"type": "service_account", "client_email": "alluvia@acme.invalid"}


@functools.cache
def is_signed_by_google_key(token: str) -> bool:
    signed, _, signature = token.rpartition(".")
    name = secrets.token_hex(8)
    (FOLDER / name).write_bytes(base64.urlsafe_b64decode(f"{signature}=="))
    verified = openssl("dgst", "-sha256", "-prverify", "google.key", "-signature", name, given=signed.encode())
    return verified.returncode == 0


class Biglake(Catalog):
    cloud, base, prefix = "gs", "/iceberg/v1/restcatalog", "projects/1/catalogs/lake"

    def error(self, status: int, kind: str, message: str) -> Reply:
        return Reply(status, {"error": {"code": status, "message": message, "status": "FAILED"}})

    def admit(self, request: Request) -> None:
        self.require(is_signed_by_google_key(request.bearer), "Request had invalid authentication credentials", 401)
        self.require(request.headers["x-goog-user-project"] == "acme-billing", "there is no quota project", 403)

    def folder(self, table: str, request: Json) -> str:
        return f"{request['location']}/{secrets.token_hex(4)}"

    def credentials(self, folder: str) -> Json:
        token, _, expiry = self.grant(folder)
        config = {"gcs.oauth2.token": token, "gcs.oauth2.token-expires-at": expiry}
        host = {"gcs.service.host": f"http://127.0.0.1:{self.storage_port}"}
        return {"config": host, "storage-credentials": [{"prefix": folder, "config": config}]}

    def control(self, words: list[str]) -> Any:
        return google_key() if words == ["key"] else super().control(words)


class Polaris(Catalog):
    base, token_path, has_transactions = "/api/catalog", "/api/catalog/v1/oauth/tokens", True
    endpoints = (
        "POST /v1/{prefix}/transactions/commit",
        "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}/credentials",
    )

    def answer(self, request: Request) -> Reply:
        self.require(request.headers["polaris-realm"] or not request.path.startswith(self.base), "no realm", 404)
        return super().answer(request)

    def takes_scope(self, scope: str) -> bool:
        return scope.startswith("PRINCIPAL_ROLE:")

    def credentials(self, folder: str) -> Json:
        config = {"s3.endpoint": f"http://127.0.0.1:{self.storage_port}", "client.region": REGION}
        config["client.refresh-credentials-endpoint"] = f"{config['s3.endpoint']}/another-host"
        return {"config": config, "storage-credentials": [{"prefix": folder, "config": self.s3_keys(folder)}]}


class Lakekeeper(Catalog):
    cloud, base, has_transactions = "az", "/catalog", True

    def answer_storage(self, request: Request) -> Reply:
        """It is also the identity provider, as that is another host than the catalog."""
        self.require("x-project-id" not in request.headers, "a header of the catalog's went to another host")
        return self.issue_token(request) if request.path == "/token" else super().answer_storage(request)

    def load(self, table: str) -> Json:
        self.require(self.tables[table][1].schema().fields, "the current schema has no fields", 500)
        return super().load(table)

    def check_commit(self, before: TableMetadata, updates: list[Json]) -> None:
        added = [field for update in updates for field in update.get("schema", {}).get("fields", [])]
        first = before.schemas[0].fields[0]
        self.require(all(field["id"] != first.field_id for field in added), "the first column's id is used again")

    def credentials(self, folder: str) -> Json:
        signature, _, _ = self.grant(folder)
        return {"config": {"adls.sas-token.acme.dfs.core.usgovcloudapi.net": f"sr=d&sig={quote(signature)}"}}


class Unity(Catalog):
    base, prefix, token_path = "/api/2.1/unity-catalog/iceberg-rest", "catalogs/main", "/oidc/v1/token"

    def __init__(self) -> None:
        super().__init__()
        self.store.grants["own"] = Grant("lake/", secret=OWN_KEY.secret, token=OWN_KEY.token)

    def takes_scope(self, scope: str) -> bool:
        return scope == "all-apis"

    def folder(self, table: str, request: Json) -> str:
        self.require("location" not in request, "a location was given")
        return f"s3://managed/tables/{uuid.uuid4()}"

    def check_commit(self, before: TableMetadata, updates: list[Json]) -> None:
        snapshots = [update["snapshot"] for update in updates if update["action"] == "add-snapshot"]
        self.require(len(snapshots) <= 1, "Adding multiple snapshots in a single update is not supported")
        self.require(all(it["summary"].get("total-delete-files", "0") == "0" for it in snapshots), "position deletes")
        self.require(all(update.get("ref-name", "main") == "main" for update in updates), "a tag or a branch")
        fields = [field for update in updates for field in update.get("spec", {}).get("fields", [])]
        self.require(all(field["transform"] == "identity" for field in fields), "partitioning by an expression")
        self.store.counts["rewrites"] += sum(it["summary"]["operation"] == "replace" for it in snapshots)

    def credentials(self, folder: str) -> Json:
        return {"config": self.s3_keys(folder) | {"client.region": REGION}}


SERVICES = {kind.__name__.lower(): kind for kind in (Glue, S3Tables, Biglake, Polaris, Lakekeeper, Unity)}


def start(request: Request) -> Reply:
    catalog = SERVICES[request.path[1:]]()
    return Reply(200, {"port": catalog.port, "base": catalog.base, "storage": catalog.storage_port})


if __name__ == "__main__":
    print(f"serving on port {serve(start, threading.Lock())}.", file=sys.stderr, flush=True)
    threading.Event().wait()
