"""Reaching BigQuery, naming things in it, and reporting what it refuses.

Google's libraries are optional and slow to import, so each function imports what it needs.
"""

import functools
import importlib
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from counterpoise.errors import InputError, ServiceError
from counterpoise.logs import log
from counterpoise.settings.running import RunSettings

SCHEME = "bq://"
# The libraries retry for ten minutes, which would pass for a hang when an address is wrong.
_PATIENCE_SECONDS, _EMULATOR_PATIENCE_SECONDS = 120, 10
_ATTEMPTS = 10  # at a job, with pauses that come to about four minutes
# The reasons, in BigQuery's table of errors, whose remedy is to try again.
_TRANSIENT = {
    "backendError", "badGateway", "internalError", "rateLimitExceeded", "tableUnavailable",
    "jobBackendError", "jobInternalError", "jobRateLimitExceeded",
}  # fmt: skip
_CONFLICT = re.compile("due to concurrent update")  # it has no reason but invalidQuery

_T = TypeVar("_T")


@dataclass(frozen=True)
class Connection:
    """Where BigQuery is reached and who pays, as plain data that can go to a worker.

    With an emulator's endpoints, no credentials are looked for.
    """

    project: str  # runs and pays for the jobs
    endpoint: str | None = None
    storage_endpoint: str | None = None

    @classmethod
    def of(cls, settings: RunSettings, last_resort: str | None) -> "Connection":
        try:
            for module in ("google.cloud.bigquery", "google.cloud.bigquery_storage_v1"):
                importlib.import_module(module)
        except ImportError:
            raise InputError("BigQuery needs an extra: pip install 'counterpoise[gcp]'") from None
        project = settings.bigquery_project
        if project is None and settings.bigquery_endpoint is None:
            with reported("BigQuery cannot be reached"):
                project = importlib.import_module("google.auth").default()[1]
        if not (project := project or last_resort):
            raise InputError("BigQuery needs a project to run in: give --bigquery-project.")
        return cls(project, settings.bigquery_endpoint, settings.bigquery_storage_endpoint)

    @property
    def client(self) -> Any:
        return _client(self)

    @property
    def reader(self) -> Any:
        """A client of the Storage Read API."""
        return _reader(self)

    @property
    def retry(self) -> Any:
        """For one request, to either service."""
        from google.api_core.retry import Retry

        seconds = _EMULATOR_PATIENCE_SECONDS if self.endpoint else _PATIENCE_SECONDS
        return Retry(is_transient, self._first_pause, timeout=seconds)

    def with_retries(self, act: Callable[[], _T]) -> _T:
        """Do something that is safe to repeat, until it ends in no transient failure.

        That covers what `retry` cannot: a failed job, and a request whose first try took effect.
        """
        from google.api_core.exceptions import Conflict, PreconditionFailed
        from google.api_core.retry import exponential_sleep_generator

        pauses = exponential_sleep_generator(self._first_pause, 120 * self._first_pause)
        for _ in range(_ATTEMPTS - 1):
            try:
                return act()
            except Exception as error:
                if not (is_transient(error) or isinstance(error, Conflict | PreconditionFailed)):
                    raise
            time.sleep(next(pauses))
        return act()

    def query(self, statement: str, location: str | None = None) -> list[Any]:
        """The rows of a statement that is safe to repeat."""
        options = {"retry": self.retry, "job_retry": None}
        start = functools.partial(self.client.query, statement, location=location, **options)
        return self.with_retries(lambda: list(start().result(**options)))

    def dry_run(self, statement: str) -> Any:
        """BigQuery checks a statement and its access for free, and gives its columns and region."""
        from google.cloud.bigquery import QueryJobConfig

        config = QueryJobConfig(dry_run=True)
        return self.client.query(statement, config, retry=self.retry, job_retry=None)

    @property
    def _first_pause(self) -> float:
        return 0.005 if self.endpoint else 1.0


@functools.cache
def _client(connection: Connection) -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.bigquery import Client

    if connection.endpoint is None:
        return Client(connection.project)
    options = {"api_endpoint": connection.endpoint}
    return Client(connection.project, AnonymousCredentials(), client_options=options)


@functools.cache
def _reader(connection: Connection) -> Any:
    import grpc
    from google.cloud.bigquery_storage_v1 import BigQueryReadClient
    from google.cloud.bigquery_storage_v1.services.big_query_read import transports

    if connection.endpoint is None:
        return BigQueryReadClient()
    unlimited = [("grpc.max_receive_message_length", -1)]
    channel = grpc.insecure_channel(connection.storage_endpoint, unlimited)
    return BigQueryReadClient(transport=transports.BigQueryReadGrpcTransport(channel=channel))


def quoted(name: str) -> str:
    """An identifier that is only ever a name, whatever characters it has."""
    escapes = {"\\": "\\\\", "`": "\\`", "\n": "\\n", "\r": "\\r"}
    return f"`{name.translate(str.maketrans(escapes))}`"


def is_transient(error: Exception) -> bool:
    """Whether the same request may succeed later. A rate limit is a 403, and a conflict a 400."""
    from google.api_core import exceptions, retry
    from requests import Timeout

    late = exceptions.BadGateway | exceptions.GatewayTimeout | Timeout | ConnectionError
    if retry.if_transient_error(error) or isinstance(error, late):
        return True
    return bool(_reasons(error) & _TRANSIENT or _CONFLICT.search(str(error)))


def _reasons(error: Exception) -> set[Any]:
    return {
        detail.get("reason") for detail in getattr(error, "errors", ()) if isinstance(detail, dict)
    }


@contextmanager
def reported(what: str) -> Iterator[None]:
    """What the user can put right is bad input. The rest says nothing against the study."""
    from google.api_core import exceptions
    from google.auth.exceptions import GoogleAuthError, TransportError
    from requests import RequestException

    try:
        yield
    except (RequestException, TransportError) as error:
        raise ServiceError(f"{what}: {error}") from None
    except GoogleAuthError as error:
        raise InputError(
            f"{what}: {error} Run `gcloud auth application-default login`, or set "
            "GOOGLE_APPLICATION_CREDENTIALS."
        ) from None
    except (exceptions.BadRequest, exceptions.NotFound, exceptions.Forbidden) as error:
        reason = next((e.get("message") for e in error.errors if isinstance(e, dict)), None)
        temporary = is_transient(error) or "quotaExceeded" in _reasons(error)
        kind = ServiceError if temporary else InputError
        raise kind(f"{what}: {reason or error.message}") from None
    except exceptions.GoogleAPIError as error:
        raise ServiceError(f"{what}: {error}") from None


@contextmanager
def best_effort(what: str) -> Iterator[None]:
    """For tidying up, which must not fail a study: what is left expires."""
    try:
        with reported(what):
            yield
    except (InputError, ServiceError) as error:
        log.warning(str(error))
