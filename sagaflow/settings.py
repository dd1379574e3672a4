"""Settings, from arguments or `SAGAFLOW_*` variables."""

import re
from datetime import timedelta
from typing import Annotated, Any, TypedDict

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from sqlalchemy import URL

from sagaflow.core.errors import ConfigurationError


def _to_seconds(value: object) -> object:
    return value.total_seconds() if isinstance(value, timedelta) else value


def _strip(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


Seconds = Annotated[float, BeforeValidator(_to_seconds), Field(gt=0, allow_inf_nan=False)]
Switch = Annotated[bool, BeforeValidator(_strip)]


class SettingArguments(TypedDict, total=False):
    inline: bool
    lease: float | timedelta
    sweeper: bool
    pool_size: int
    missing_step_after: float | timedelta


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SAGAFLOW_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    database_url: SecretStr
    inline: Switch = True
    lease: Annotated[Seconds, Field(ge=0.5)] = 8
    sweeper: Switch = True
    pool_size: Annotated[int, Field(ge=1)] = 10
    missing_step_after: Seconds = 60

    @field_validator("database_url", mode="before")
    @classmethod
    def _as_libpq_url(cls, given: object) -> str:
        if isinstance(given, URL):
            given = given.render_as_string(hide_password=False)
        elif isinstance(given, SecretStr):
            given = given.get_secret_value()
        url, matched = re.subn(
            r"^postgres(ql)?(\+\w+)?://", "postgresql://", str(given).strip(), flags=re.IGNORECASE
        )
        if not matched:
            raise ValueError("it must be a PostgreSQL URL: postgresql://user:password@host/name")
        # libpq's own complaints quote the URL, or the part of a password that it misread.
        try:
            parts = conninfo_to_dict(url)
        except ProgrammingError:
            parts = None
        if (
            parts is None
            or "@" in f"{parts.get('host')}{parts.get('dbname')}"
            or not re.fullmatch(r"[\d,]*", str(parts.get("port", "")))
        ):
            raise ValueError(
                "it cannot be read as a URL. Check its port and parameters, and percent-encode "
                "any @, /, % or space in its password"
            )
        return url


def load_settings(**given: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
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
                why = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{name} ({variable}) is wrong: {why}.")
        raise ConfigurationError(" ".join(problems)) from None
