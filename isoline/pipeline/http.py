"""Requests to Prometheus and to pagers. An address may be a secret, so messages name only its setting."""

import logging
import re
import ssl
import time
from contextlib import suppress
from typing import Any

import httpx
import orjson

from isoline.pipeline.environment import from_environment
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.endpoint import Endpoint

MAX_ANSWER_BYTES = 256 << 20

_CONNECT_SECONDS = 5
_LONGEST_BACK_OFF, _LONGEST_RETRY_AFTER = 15, 300

for _library in "httpx", "httpcore":
    logging.getLogger(_library).setLevel(logging.WARNING)  # Below that, they log every address.


class RequestFailed(JobError):
    retry_after: float | None = None  # the seconds that the server asked us to wait


class Unavailable(RequestFailed):
    """The same request may succeed later."""


class Refused(RequestFailed):
    """The same request will never succeed. `body` may repeat a secret, so it is no part of the message."""

    status, body = 0, b""


def back_off(failures: int, error: RequestFailed) -> float:
    """Seconds to wait after so many failures in a row."""
    return max(min(2.0 ** min(failures - 2, 10), _LONGEST_BACK_OFF), error.retry_after or 0)


class Service:
    """A connection to `endpoint`, which the job file calls `name`. Redirects are not followed."""

    def __init__(self, name: str, endpoint: Endpoint, timeout: float) -> None:
        self.name, self._timeout = name, timeout
        given = {
            setting: from_environment(f"{name}.{setting}", text)
            for setting in Endpoint.model_fields
            if (text := getattr(endpoint, setting))
        }
        self._url = _address(name, given["url"])
        headers = {"User-Agent": "isoline"}
        if "bearer_token" in given:
            if not re.fullmatch("[!-~]+", token := given["bearer_token"].strip()):
                raise JobError(f"{name}.bearer_token: it is empty, or has spaces or letters beyond ASCII")
            headers["Authorization"] = f"Bearer {token}"
        self._client = httpx.Client(
            auth=(given["username"], given["password"]) if "username" in given else None,
            headers=headers,
            verify=_tls(name, given.get("ca_file"), given.get("client_cert")),
            timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
        )

    def post_json(self, path: str, content: Any) -> None:
        self.request(
            "POST", path, content=orjson.dumps(content), headers={"Content-Type": "application/json"}
        )

    def request(self, method: str, path: str, query: dict[str, Any] | None = None, **content: Any) -> bytes:
        """The body of the answer from `path` under the address. Raises `Unavailable` or `Refused`."""
        url = self._url.copy_merge_params(query) if query else self._url
        if path:
            url = url.copy_with(path=url.path.rstrip("/").removesuffix(path) + path)
        body, deadline = bytearray(), time.monotonic() + self._timeout
        try:
            with self._client.stream(method, url, **content) as answer:
                for piece in answer.iter_bytes():
                    body += piece
                    if len(body) > MAX_ANSWER_BYTES:
                        limit = f"{MAX_ANSWER_BYTES >> 20} MB"
                        raise _refusal(f"{self.name}: the answer is larger than {limit}", 413, b"")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("timed out")
        except httpx.HTTPError as error:
            raise Unavailable(f"{self.name}: no answer ({_cause(error)})") from None
        if not answer.is_success:
            raise self._failure(answer, bytes(body))
        return bytes(body)

    def close(self) -> None:
        self._client.close()

    def _failure(self, answer: httpx.Response, body: bytes) -> JobError:
        status = answer.status_code
        message = f"{self.name}: the answer was {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if status < 500 and status not in (408, 425, 429):
            return _refusal(message, status, body)
        error = Unavailable(message)
        with suppress(ValueError):
            error.retry_after = min(int(answer.headers.get("Retry-After", "")), _LONGEST_RETRY_AFTER)
        return error


def _refusal(message: str, status: int, body: bytes) -> Refused:
    error = Refused(message)
    error.status, error.body = status, body
    return error


def _cause(error: httpx.HTTPError) -> str:
    """Only the system's own words: other errors may quote the request or the answer."""
    if isinstance(error, httpx.TimeoutException):
        return "timed out"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted, or is for another name: see ca_file"
    return str(error) if isinstance(error, httpx.NetworkError) and str(error) else type(error).__name__


def _address(name: str, text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host.encode("idna") and (url.port or 0) < 65536:
            return url
    raise JobError(f"{name}.url: give a whole address, such as http://localhost:9090")


def _tls(name: str, ca_file: str | None, client_cert: str | None) -> ssl.SSLContext:
    setting = "ca_file"
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if client_cert:
            setting = "client_cert"
            context.load_cert_chain(client_cert, password="")
    except OSError as error:
        raise JobError(f"{name}.{setting}: cannot be read as PEM: {error.strerror}") from None
    return context
