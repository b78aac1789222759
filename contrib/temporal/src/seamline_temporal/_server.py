"""Requests to Temporal, with errors that say what to do."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import anyio
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from seamline import ConfigError
from seamline_temporal._errors import TemporalUnavailable
from seamline_temporal._options import TemporalOptions
from seamline_temporal._workflow import WAKE, WORKFLOW, Ticket, Wake

MAX_PEM_BYTES = 5_000_000
MAX_ID = 900  # Temporal's limit is 1,000 bytes


class Server:
    """Connects on first use, so that what needs only the journal works while Temporal is down."""

    def __init__(self, options: TemporalOptions) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise ConfigError("Temporal's SDK needs asyncio. Use it in place of trio here.") from None
        self.options = options
        self._client: Client | None = None

    async def client(self) -> Client:
        if self._client is None:
            options, tls = self.options, _tls(self.options)
            key = options.api_key.get_secret_value() if options.api_key else None
            async with self._asking():
                client = await Client.connect(
                    options.address, namespace=options.namespace, api_key=key, tls=tls, runtime=_runtime()
                )
                await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=options.namespace))
            self._client = self._client or client
        return self._client

    async def start(self, queue: str, ticket: Ticket, wake: Wake | None = None) -> None:
        """Make sure that the run has a workflow, and signal it if there is a `wake`."""
        client = await self.client()
        async with self._asking():
            await client.start_workflow(
                WORKFLOW,
                ticket,
                id=workflow_id(queue, ticket),
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=timedelta(seconds=min(max(ticket.heartbeat_seconds, 3), 10)),
                start_signal=WAKE if wake else None,
                start_signal_args=[wake] if wake else [],
            )

    async def is_open(self, queue: str, ticket: Ticket) -> bool:
        """Whether the run has a workflow that has not ended."""
        client = await self.client()
        async with self._asking():
            try:
                described = await client.get_workflow_handle(workflow_id(queue, ticket)).describe()
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return False
                raise
        return described.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        try:
            with anyio.fail_after(self.options.timeout_seconds):
                yield
        except (TimeoutError, RPCError, RuntimeError, ValueError) as error:
            raise self._explained(error) from None  # a server's reply may quote the key

    def _explained(self, error: Exception) -> Exception:
        options, text = self.options, str(error) or f"no answer in {self.options.timeout_seconds:g} s"
        if options.api_key:
            text = text.replace(options.api_key.get_secret_value(), "***")
        status, where = error.status if isinstance(error, RPCError) else None, f"Temporal at {options.address}"
        if status == RPCStatusCode.NOT_FOUND:
            return ConfigError(f"{where} has no namespace '{options.namespace}'. Create it, or set temporal.namespace.")
        refusals = ("Unauthenticated", "PermissionDenied", "valid authentication credentials", "not have permission")
        if status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED) or any(
            word in text for word in refusals
        ):
            return ConfigError(
                f"{where} refused this client. Check temporal.api_key or the certificate, "
                f"and its rights in namespace '{options.namespace}'."
            )
        if status == RPCStatusCode.INVALID_ARGUMENT or isinstance(error, ValueError):
            return ConfigError(f"The request to {where} is not valid: {text:.300}. Check the temporal options.")
        cause = "the connection was refused" if "ConnectionRefused" in text else f"{text:.300}"
        return TemporalUnavailable(
            f"Cannot reach {where}: {cause}. Check that it is running, and the options temporal.address and tls."
        )


@functools.cache
def _runtime() -> Runtime:
    """The default one prints its warnings to standard output, which belongs to the answer."""
    forwarding = LogForwardingConfig(logging.getLogger("seamline.temporal.sdk"), append_log_fields_to_message=False)
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding)))


def workflow_id(queue: str, ticket: Ticket) -> str:
    name = "/".join(quote(part, safe="") for part in ("seamline", queue, ticket.tenant, ticket.run_id))
    return name if len(name) <= MAX_ID else f"seamline/{hashlib.sha256(name.encode()).hexdigest()}"


def _tls(options: TemporalOptions) -> TLSConfig | bool:
    if not (options.tls_ca or options.tls_cert or options.tls_server_name):
        return bool(options.api_key) if options.tls is None else options.tls
    return TLSConfig(
        server_root_ca_cert=_pem("tls_ca", options.tls_ca),
        client_cert=_pem("tls_cert", options.tls_cert),
        client_private_key=_pem("tls_key", options.tls_key),
        domain=options.tls_server_name,
    )


def _pem(option: str, path: Path | None) -> bytes | None:
    if path is None:
        return None
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PEM_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read temporal.{option}, {path}: {error.strerror}.") from None
    if b"-----BEGIN " not in content or len(content) > MAX_PEM_BYTES:
        raise ConfigError(f"temporal.{option}, {path}, is not a PEM file of at most {MAX_PEM_BYTES:,} bytes.")
    return content
