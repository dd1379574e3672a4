"""Finds a server's program: installed, or else unpacked from Debian's packages without root."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


class ServerUnavailable(RuntimeError):
    """A server is neither installed nor obtainable, or it would not start."""


@dataclass(frozen=True)
class Program:
    """A server's program, and where to get it."""

    name: str
    package: str
    """Its Debian package."""
    formula: str
    """Its Homebrew formula."""
    directories: tuple[str, ...]
    """Where packages put it, as patterns under the root: these are often not on PATH."""


POSTGRES = Program(
    "postgres", "postgresql", "postgresql", ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin")
)
REDIS = Program("redis-server", "redis-server", "redis", ("usr/bin",))


@dataclass(frozen=True)
class Binary:
    """A program as it was found on this machine."""

    path: Path
    env: dict[str, str]
    """What it needs in its environment to find its libraries."""


def find(program: Program) -> Binary:
    return installed(program) or unpacked(program, cache_directory())


def installed(program: Program) -> Binary | None:
    path = shutil.which(program.name) or _search(Path("/"), program)
    return Binary(Path(path).absolute(), {}) if path else None


def cache_directory() -> Path:
    """A place that only this user can write to, since we run what is in it."""
    if os.geteuid() == 0:
        return Path("/var/cache/sagaflow")  # Root's servers run as `nobody`, who must read it.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sagaflow"


def unpacked(program: Program, cache: Path) -> Binary:
    root = cache / program.package
    try:
        if not root.exists():
            _fill_cache(program.package, root)
    except (OSError, subprocess.SubprocessError) as error:
        reason = (getattr(error, "stderr", None) or str(error)).strip()
        raise _unavailable(program, reason) from None
    path = _search(root, program)
    if path is None:
        raise _unavailable(program, f"it is missing from {root}; delete that directory")
    libraries = [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*"), root / "usr/lib"]
    return Binary(path, {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))})


def _search(root: Path, program: Program) -> Path | None:
    found = [path for place in program.directories for path in root.glob(f"{place}/{program.name}")]
    return max(found, default=None)


def _fill_cache(package: str, root: Path) -> None:
    """`root` appears by one rename, so it is whole if it is there at all."""
    cache = root.parent
    cache.mkdir(parents=True, exist_ok=True)
    cache.chmod(0o755)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if root.exists():
            return
        with tempfile.TemporaryDirectory(dir=cache) as name:
            work = Path(name)
            for archive in _download(package, work):
                _run("dpkg-deb", "--extract", str(archive), str(work / "root"))
            (work / "root").rename(root)


def _download(package: str, work: Path) -> list[Path]:
    """Fetch a package, and the dependencies that this machine lacks, with apt's state in `work`."""
    (work / "lists/partial").mkdir(parents=True)
    (work / "archives/partial").mkdir(parents=True)
    private = [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}", "-oDebug::NoLocking=1"]
    _run("apt-get", *private, "update")
    # The programs themselves are in postgresql-NN and redis-tools, which may be installed too.
    depends = _run("apt-cache", *private, "depends", package)
    parts = re.findall(r"Depends: (postgresql-\d+|redis-tools)$", depends, re.MULTILINE)
    flags = ["--yes", "--download-only", "--reinstall", "--no-install-recommends"]
    _run("apt-get", *private, "install", *flags, package, *parts)
    return sorted(work.glob("archives/*.deb"))


def _run(*argv: str) -> str:
    env = os.environ | {"LC_ALL": "C"}
    return subprocess.run(
        argv, env=env, umask=0o022, capture_output=True, text=True, check=True, timeout=600
    ).stdout


def _unavailable(program: Program, reason: str) -> ServerUnavailable:
    return ServerUnavailable(
        f"{program.name} is not installed. Install it with `sudo apt-get install {program.package}`"
        f" or `brew install {program.formula}`. (Unpacking Debian's package failed: {reason})"
    )
