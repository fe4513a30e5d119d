"""Deployment settings. Each field is a command-line option and an ``EIGENSTREAM_*`` variable."""

import os
import re
from contextlib import suppress
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    model_validator,
)


def get_variable_name(setting: str) -> str:
    """Return the environment variable for ``setting``."""
    return f"EIGENSTREAM_{setting.upper()}"


def is_service_link(variable: str) -> bool:
    """Return whether Kubernetes has set ``variable``, as it sets ``NAME_PORT`` for a Service called NAME."""
    return variable.endswith("_PORT") and os.environ.get(variable, "").startswith("tcp://")


def is_loopback(host: str) -> bool:
    """Return whether ``host`` is a loopback address or ``localhost``. DNS could change any other name."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _split_at_commas(values: list[str]) -> list[str]:
    return [item.strip() for value in values for item in value.strip(", ").split(",")]


def _validate_key(key: SecretStr) -> SecretStr:
    if not re.fullmatch("[!-~]+", key.get_secret_value()):
        raise ValueError("a key is printable ASCII without spaces; generate one with: openssl rand -hex 32")
    return key


def _normalize_host_name(name: str) -> str:
    with suppress(ValueError):
        return str(ip_address(name))
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("give a host's name alone, such as search.example.com: no scheme, port or wildcard")
    return name.lower()


def _validate_redis_url(url: str | None) -> str | None:
    """Reject a ``url`` whose password would parse as a host or port, and so appear in error messages."""
    if not url:
        return None
    with suppress(ValueError):
        parts = urlsplit(url)
        addresses = [urlsplit(f"//{address}") for address in parts.netloc.rpartition("@")[2].split(",")]
        has_valid_ports = all(address.port != 0 for address in addresses)
        if parts.scheme == "unix" or (has_valid_ports and url.count("@") == parts.netloc.count("@")):
            return url
    raise ValueError("write redis://USER:PASSWORD@HOST:PORT/DB, with punctuation percent-encoded")


def _validate_dask_address(address: str | None) -> str | None:
    if address and not re.fullmatch(r"((tcp|tls)://)?[^/\s]+:\d+", address):
        raise ValueError("write the scheduler's address as tcp://HOST:PORT, or tls://HOST:PORT")
    if address and not find_spec("distributed"):
        raise ValueError("Dask is an extra; in a clone, run: pip install '.[dask]'")
    return address or None


Keys = Annotated[
    tuple[Annotated[SecretStr, AfterValidator(_validate_key)], ...], BeforeValidator(_split_at_commas)
]
Hosts = Annotated[
    tuple[Annotated[str, AfterValidator(_normalize_host_name)], ...], BeforeValidator(_split_at_commas)
]


class _Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, hide_input_in_errors=True
    )


class ServiceSettings(_Settings):
    """The settings that API servers and workers share."""

    data_dir: Path = Path("eigenstream-data")
    """The directory for models and the embedded log."""
    redis: Annotated[str | None, AfterValidator(_validate_redis_url)] = Field(None, repr=False)
    """The URL of a Redis that stores the log, instead of the data directory."""
    accept_lossy_redis: bool = False
    """Accept a Redis whose configuration can lose acknowledged writes, or cannot be read."""
    store: str | None = None
    """An s3:// URL where models are stored. The data directory is then a cache."""
    cache_bytes: int = Field(10 << 30, ge=1)
    """The size limit of the data directory's cache of an S3 store."""
    max_backlog_bytes: int = Field(1 << 30, ge=1)
    """Reject writes to a model whose backlog has this many bytes."""
    log_level: Literal["info", "warning", "error"] = "info"
    """The least severe messages to log."""


class AccessSettings(_Settings):
    """The listening address and authentication of a process's port."""

    host: str = "127.0.0.1"
    """The address to listen on. Any but a loopback address needs a key."""
    api_key: Keys = ()
    """A key that may read and write. Repeat the option, or use commas, for several."""
    read_only_key: Keys = ()
    """A key that may only read and query. There may be several."""
    allowed_host: Hosts = ()
    """A host name by which a proxy's clients reach the service. There may be several."""

    @property
    def has_keys(self) -> bool:
        return bool(self.api_key or self.read_only_key)

    @property
    def opens_port(self) -> bool:
        return True

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if self.opens_port and not (self.has_keys or is_loopback(self.host)):
            raise ValueError(
                f"--host {self.host!r} can be reached from other machines, so it needs an API key; "
                "set EIGENSTREAM_API_KEY or --api-key, or listen on 127.0.0.1"
            )
        if set(self.api_key) & set(self.read_only_key):
            raise ValueError("a key is given as both --api-key and --read-only-key; use two different keys")
        return self


class ApiServerSettings(AccessSettings):
    port: int = Field(8000, ge=0, le=65535)
    """The port to listen on."""
    processes: int = Field(1, ge=1, le=64)
    """The number of API server processes that share the port."""
    max_models: int = Field(1000, ge=1)
    """The maximum number of models."""


class MetricsPortSettings(AccessSettings):
    """Settings of a standalone worker. Under ``serve``, the API server exposes the worker's metrics."""

    metrics_port: int | None = Field(None, ge=0, le=65535)
    """A port on which to serve /metrics and /healthz. By default the worker opens none."""

    @property
    def opens_port(self) -> bool:
        return self.metrics_port is not None


class WorkerSettings(_Settings):
    dask: Annotated[str | None, AfterValidator(_validate_dask_address)] = None
    """The address of a Dask scheduler whose workers run the passes of a refinement."""


def _format_variable(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_format_variable, value))
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return "" if value is None else str(value)


def to_environment(*groups: BaseModel) -> dict[str, str]:
    """Return the environment variables that pass the settings in ``groups`` to a child process."""
    return {get_variable_name(name): _format_variable(value) for group in groups for name, value in group}
