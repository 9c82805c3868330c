"""An object store in memory for `hosted_catalogs.py`, which speaks as S3, Google Cloud Storage or Azure.

It takes only credentials that it has issued, for their prefix and until they expire. botocore checks AWS's signatures.
"""

import hashlib
import hmac
import io
import re
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from email.message import Message
from email.utils import formatdate
from typing import Any
from urllib.parse import parse_qsl, unquote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg.io import FileIO, InputFile

REGION = "eu-west-1"
READER = "reader"
TABLE_BUCKET_SUFFIX = "--table-s3"


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self) -> str:
        return self.target.split("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def bearer(self) -> str:
        return self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def key_id(self) -> str:
        return self.headers.get("authorization", "").partition("Credential=")[2].split("/")[0]


@dataclass
class Reply(Exception):
    status: int
    body: Any = b""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Grant:
    """What an access key, a token or a signature allows."""

    prefix: str
    expires_at: float = float("inf")
    secret: str = field(default_factory=lambda: f"hunter2-{secrets.token_hex(8)}")
    token: str = field(default_factory=lambda: f"hunter2/{secrets.token_hex(8)}+=")


def signature_fault(request: Request, grant: Grant, service: str) -> str | None:
    """Like AWS's, the message quotes the request, with its session token."""
    given = dict(re.findall(r"(\w+)=([^, ]+)", request.headers["authorization"]))
    headers = {name: request.headers[name] for name in given["SignedHeaders"].split(";")}
    url = f"http://{request.headers['host']}{request.target}"
    signed = AWSRequest(request.method, url, headers, request.body)
    signed.context["timestamp"] = request.headers["x-amz-date"]
    signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(Credentials(request.key_id, grant.secret), service, REGION)
    canonical = signer.canonical_request(signed)
    digests = [hashlib.sha256(request.body).hexdigest()] + (["UNSIGNED-PAYLOAD"] if service == "s3" else [])
    is_right = (
        hmac.compare_digest(signer.signature(signer.string_to_sign(signed, canonical), signed), given["Signature"])
        and headers["x-amz-content-sha256"] in digests
        and headers.get("x-amz-security-token") == grant.token
    )
    return None if is_right else f"The signature does not match. Token: {headers.get('x-amz-security-token')}"


def path_of(location: str) -> str:
    """`BUCKET/KEY`."""
    return re.sub(r"^\w+://([^/@]+)(@[^/]+)?", r"\1", location)


class Store:
    def __init__(self, cloud: str) -> None:
        self.cloud = cloud
        self.objects: dict[str, tuple[bytes, float]] = {}
        self.grants: dict[str, Grant] = {}
        self.breaches: list[str] = []
        self.counts: Counter[str] = Counter()

    def breach(self, status: int, code: str, request: Request) -> Reply:
        """Refuses what a client that keeps to the service's rules never sends."""
        self.breaches.append(f"{code}: {request.method} {request.path}")
        return failure(status, code)

    def put(self, path: str, content: bytes) -> None:
        self.objects[path] = (content, time.time())

    def admit(self, request: Request, paths: list[str]) -> None:
        name = {"s3": request.key_id, "gs": request.bearer, "az": request.query.get("sig")}[self.cloud]
        if name == READER:
            return
        grant = self.grants.get(name)
        if not grant or (self.cloud == "s3" and signature_fault(request, grant, "s3")):
            raise self.breach(403, "SignatureDoesNotMatch", request)
        if time.time() > grant.expires_at:
            self.counts["expired"] += 1
            raise failure({"s3": 400, "gs": 401, "az": 403}[self.cloud], "ExpiredToken")
        if not all(path.startswith(grant.prefix) for path in paths):
            raise self.breach(403, "AccessDenied", request)

    def answer(self, request: Request) -> Reply:
        path, query = unquote(request.path[1:]), request.query
        bucket = path.split("/")[0]
        is_listing = "list-type" in query or query.get("comp") == "list"
        is_removal = request.method == "DELETE" or "delete" in query
        if bucket.endswith(TABLE_BUCKET_SUFFIX) and (is_listing or is_removal):
            raise self.breach(405, "MethodNotAllowed", request)
        if is_listing:
            self.admit(request, [f"{bucket}/{query.get('prefix', '')}"])
            return self.listing(bucket, query.get("prefix", ""))
        if "delete" in query:
            keys = [key.text for key in ElementTree.fromstring(request.body).iterfind(".//{*}Key")]
            self.admit(request, [f"{bucket}/{key}" for key in keys])
            self.counts["removed"] += sum(bool(self.objects.pop(f"{bucket}/{key}", None)) for key in keys)
            deleted = "".join(f"<Deleted><Key>{escape(key)}</Key></Deleted>" for key in keys)
            return Reply(200, f"<DeleteResult>{deleted}</DeleteResult>")
        self.admit(request, [path])
        if request.method == "PUT":
            if self.cloud == "gs" and path in self.objects and time.time() - self.objects[path][1] < 1:
                raise self.breach(429, "SlowDown", request)
            self.put(path, request.body)
            self.counts["heartbeats"] += "/holder-" in path
            return Reply(201 if self.cloud == "az" else 200, headers={"etag": '"1"'})
        if path not in self.objects:
            raise failure(404, "NoSuchKey")
        if is_removal:
            self.counts["removed"] += 1
            del self.objects[path]
            return Reply(204)
        content, written_at = self.objects[path]
        headers = {"etag": '"1"', "last-modified": formatdate(written_at, usegmt=True)}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))):
            return Reply(200, content, headers)
        start, end = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
        headers["content-range"] = f"bytes {start}-{end}/{len(content)}"
        return Reply(206, content[start : end + 1], headers)

    def listing(self, bucket: str, prefix: str) -> Reply:
        inside = f"{bucket}/{prefix}"
        names = {path.removeprefix(inside).partition("/")[:2] for path in self.objects if path.startswith(inside)}
        files, folders = ([escape(prefix + name + end) for name, end in sorted(names) if end == it] for it in ("", "/"))
        if self.cloud == "az":
            facts = f"<Last-Modified>{formatdate(usegmt=True)}</Last-Modified><Content-Length>1</Content-Length>"
            facts = f"<Properties>{facts}<Content-Type>binary</Content-Type></Properties>"
            listed = [f"<Blob><Name>{name}</Name>{facts}</Blob>" for name in files]
            listed += [f"<BlobPrefix><Name>{name}</Name></BlobPrefix>" for name in folders]
            return Reply(200, f"<EnumerationResults><Blobs>{''.join(listed)}</Blobs></EnumerationResults>")
        facts = "<Size>1</Size><LastModified>2024-01-01T00:00:00Z</LastModified>"
        listed = [f"<Contents><Key>{name}</Key>{facts}</Contents>" for name in files]
        listed += [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in folders]
        return Reply(200, f"<ListBucketResult>{''.join(listed)}</ListBucketResult>")


def failure(status: int, code: str) -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code></Error>")


class StoreIO(FileIO):
    """Has PyIceberg read a store's memory."""

    def __init__(self, store: Store) -> None:
        super().__init__({})
        self.store = store

    def new_input(self, location: str) -> InputFile:
        return StoredFile(location, self.store.objects[path_of(location)][0])

    def new_output(self, location: str) -> Any:
        raise PermissionError(location)

    def delete(self, location: Any) -> None:
        raise PermissionError(location)


class StoredFile(InputFile):
    def __init__(self, location: str, content: bytes) -> None:
        super().__init__(location)
        self.content = content

    def __len__(self) -> int:
        return len(self.content)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> io.BytesIO:
        return io.BytesIO(self.content)
