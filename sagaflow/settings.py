"""Settings, from arguments or `SAGAFLOW_*` variables."""

import base64
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from importlib.util import find_spec
from typing import Annotated, Any, Self, TypedDict
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from sagaflow.core.errors import ConfigurationError
from sagaflow.core.text import broker_urls
from sagaflow.core.text import database_url as urls
from sagaflow.core.text.times import MAX_DURATION, read_duration
from sagaflow.core.values.encryption import MAKE_KEY, Keys, read_keys
from sagaflow.core.values.envelope import NAME, NAME_RULE

_MAKE_SECRET = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'

# No other value of these keeps every event.
KAFKA_PRODUCER = {"acks": "all"}
KAFKA_CONSUMER = {"auto.offset.reset": "earliest", "enable.auto.commit": "false"}
_KAFKA_ALIASES = {"request.required.acks": "acks", "auto.commit.enable": "enable.auto.commit"}
_KAFKA_SYNONYMS = {"-1": "all", "smallest": "earliest", "beginning": "earliest", "0": "false"}
_KAFKA_OURS = (
    "group.id",
    "bootstrap.servers",
    "metadata.broker.list",
    "transactional.id",
    "delivery.report.only.error",
)


def _to_seconds(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a duration, such as 90s, 45m or 30d")
    if isinstance(value, str) and value[-1:].isalpha():
        value = read_duration(value)
    return value.total_seconds() if isinstance(value, timedelta) else value


def _as_meant(value: object) -> object:
    """`docker run --env-file` passes a file's quotes and carriage returns on."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1].strip() if quoted else text


def _retention(value: object) -> object:
    """It needs a unit: whoever writes 30 means days, and would lose all but 30 seconds."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return value
    return None if str(value).lower() in ("off", "never") else read_duration(str(value))


def _check_http_url(url: SecretStr) -> SecretStr:
    """With the parser that sends to it. pydantic's would mend some URLs that this one misreads."""
    with suppress(ValueError):  # Its message quotes the URL.
        parts = urlsplit(text := url.get_secret_value())
        if re.fullmatch(r"(?ai)https?://[!-~]+", text) and parts.hostname and parts.port != 0:
            return url
    raise ValueError(
        "it must be an http:// or https:// URL, with spaces and non-ASCII characters "
        "percent-encoded"
    )


def signing_key(secret: SecretStr) -> bytes:
    """The bytes of a Standard Webhooks secret."""
    encoded = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        if len(key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)) >= 16:
            return key
    raise ValueError(f"it must be whsec_ and then 16 bytes or more in base64. {_MAKE_SECRET}")


def _check_secret(secret: SecretStr) -> SecretStr:
    signing_key(secret)
    return secret


def _check_keys(given: object) -> SecretStr:
    listed = given if isinstance(given, list | tuple) else [given]
    texts: list[Any] = [
        each.get_secret_value() if isinstance(each, SecretStr) else each for each in listed
    ]
    if not all(isinstance(each, str) for each in texts) or not read_keys(",".join(texts)):
        raise ValueError(f"it must be a key in base64, as a str, or several. {MAKE_KEY}")
    return SecretStr(",".join(texts))


def _check_event_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value()
    if text.startswith("kafka://"):
        if not re.fullmatch(r"kafka://[\w.:,\[\]-]+/?", text):
            raise ValueError("it must be kafka://host:port,host:port. Logins go in event_kafka")
        if find_spec("confluent_kafka") is None:
            raise ValueError("Kafka needs the kafka extra: pip install confluent-kafka")
        return url
    listed = broker_urls.split(text)
    if not all(map(broker_urls.is_readable, listed)):
        raise ValueError(broker_urls.UNREADABLE)
    scheme = "amqps?://" if text.startswith("amqp") else "rediss?://"
    if not listed or not all(re.match(scheme, each) and urlsplit(each).hostname for each in listed):
        raise ValueError(
            "it must be a redis://, rediss://, amqp://, amqps:// or kafka:// URL with a host, or "
            "several Redis or several AMQP URLs with ; between them"
        )
    return url


def _check_event_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(f"it must be {NAME_RULE}")
    return name


def _as_libpq_url(given: object) -> str:
    return urls.write(
        urls.read(given.get_secret_value() if isinstance(given, SecretStr) else given)
    )


def _read_json(value: object) -> object:
    """Not left to pydantic-settings, which would read it before `_as_meant` has."""
    config = json.loads(value) if isinstance(value, str) else value
    if isinstance(config, dict) and "oauth_cb" in config:
        return {**config, "oauth_cb": _import_path(config["oauth_cb"])}
    return config


def _import_path(function: object) -> str:
    """A sweeper is another process, so it is told where the function is."""
    path = str(function).strip()
    if callable(function):
        module, name = (getattr(function, each, "") for each in ("__module__", "__qualname__"))
        is_found = getattr(sys.modules.get(module), name, None) is function
        path = f"{module}:{name}" if is_found else ""
    if not re.fullmatch(r"(?!__main__\b)\w+(\.\w+)*[:.]\w+", path):
        raise ValueError(
            "oauth_cb must be a function at the top of a module that a sweeper can import, or its "
            "path, such as 'shop.kafka_login:token'"
        )
    return path


def _check_kafka(config: dict[str, Any]) -> dict[str, Any]:
    fixed = KAFKA_PRODUCER | KAFKA_CONSUMER
    for key, value in config.items():
        name = key.removeprefix("topic.")
        name, said = _KAFKA_ALIASES.get(name, name), str(value).strip().lower()
        if name in _KAFKA_OURS:
            raise ValueError(f"sagaflow manages {key} itself. Leave it out")
        if name in fixed and _KAFKA_SYNONYMS.get(said, said) != fixed[name]:
            raise ValueError(f"{key}={said} could lose events. Leave it out: it is {fixed[name]}")
    return config


Seconds = Annotated[
    float, Field(gt=0, le=MAX_DURATION, allow_inf_nan=False), BeforeValidator(_to_seconds)
]
Url = Annotated[SecretStr, AfterValidator(_check_http_url)]
EventName = Annotated[str, AfterValidator(_check_event_name)]
KeyList = Annotated[SecretStr, BeforeValidator(_check_keys)]
KafkaConfig = Annotated[
    dict[str, str | bool | int | float], AfterValidator(_check_kafka), BeforeValidator(_read_json)
]


class SettingArguments(TypedDict, total=False):
    """The settings as keyword arguments, for the type checker."""

    inline: bool
    async_concurrency: int
    lease: float | timedelta
    sweeper: bool
    pool_size: int
    missing_step_after: float | timedelta
    stuck_after: float | timedelta
    retention: timedelta | str | None
    alert_webhook_url: str | None
    alert_webhook_secret: str | None
    alert_slack_url: str | None
    alert_pagerduty_key: str | None
    alert_pagerduty_url: str
    alert_queue: str | None
    alert_timeout: float | timedelta
    error_text: bool
    encryption_keys: str | Sequence[str] | None
    event_url: str | None
    event_source: str | None
    event_exchange: str
    event_kafka: Mapping[str, str | bool | int | float | Callable[..., object]]


class Settings(BaseSettings):
    """The settings of one program, once they have been read and checked."""

    model_config = SettingsConfigDict(
        env_prefix="SAGAFLOW_", frozen=True, hide_input_in_errors=True
    )

    database_url: Annotated[SecretStr, BeforeValidator(_as_libpq_url)]
    inline: bool = True
    async_concurrency: Annotated[int, Field(ge=1, le=10_000)] = 1
    lease: Annotated[Seconds, Field(ge=0.5)] = 8
    sweeper: bool = True
    pool_size: Annotated[int, Field(ge=1)] = 10
    missing_step_after: Seconds = 60
    stuck_after: Seconds = 45 * 60
    retention: Annotated[Seconds | None, BeforeValidator(_retention)] = None
    alert_webhook_url: Url | None = None
    alert_webhook_secret: Annotated[SecretStr, AfterValidator(_check_secret)] | None = None
    alert_slack_url: Url | None = None
    alert_pagerduty_key: SecretStr | None = None
    alert_pagerduty_url: Url = SecretStr("https://events.pagerduty.com/v2/enqueue")
    alert_queue: str | None = None
    alert_timeout: Annotated[Seconds, Field(le=300)] = 10
    error_text: bool = False
    encryption_keys: KeyList | None = None
    event_url: Annotated[SecretStr, AfterValidator(_check_event_url)] | None = None
    event_source: EventName | None = None
    event_exchange: EventName = "sagaflow.events"
    event_kafka: Annotated[KafkaConfig, NoDecode, Field(repr=False)] = {}

    @property
    def cipher_keys(self) -> Keys:
        return read_keys(self.encryption_keys.get_secret_value() if self.encryption_keys else "")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, given: dict[str, object]) -> dict[str, object]:
        return {name: meant for name, value in given.items() if (meant := _as_meant(value)) != ""}

    @pydantic.model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if self.async_concurrency > 1 and not self.inline:
            raise ValueError(
                "async_concurrency needs inline: with inline=False each action is a message of its "
                "own, and takes one of the pool's slots. Leave one of the two out"
            )
        if self.event_url and not self.event_source:
            raise ValueError(
                "event_url needs event_source (SAGAFLOW_EVENT_SOURCE): this service's name, such "
                "as 'payments'. No other service may have it, and it must not change"
            )
        if self.alert_webhook_url and not self.alert_webhook_secret:
            raise ValueError(
                "alert_webhook_url needs alert_webhook_secret (SAGAFLOW_ALERT_WEBHOOK_SECRET), "
                f"with which its requests are signed. {_MAKE_SECRET}"
            )
        return self


def load_settings(**given: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors(include_input=False):
            name = str(problem["loc"][0]) if problem["loc"] else "settings"
            variable = f"SAGAFLOW_{name.upper()}"
            if problem["type"] == "missing":
                problems.append(f"{name} is not set. Pass {name}= or set {variable}.")
            elif problem["type"] == "extra_forbidden":
                problems.append(
                    f"There is no setting {name}. Use: {', '.join(Settings.model_fields)}."
                )
            else:
                why = problem["msg"].removeprefix("Value error, ").removesuffix(".")
                subject = f"{name} ({variable}) is wrong: " if problem["loc"] else ""
                is_command = why.endswith((_MAKE_SECRET, MAKE_KEY))
                problems.append(f"{subject}{why}" + ("" if is_command else "."))
        raise ConfigurationError(" ".join(problems)) from None
