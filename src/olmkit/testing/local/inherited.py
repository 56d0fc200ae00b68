"""The part of the user's environment that the command of `--run` is given.

An operator acts on the credentials that it finds, so it inherits only what builds and starts it.
"""

import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import platformdirs

from olmkit import events
from olmkit.diagnosis.snapshot.redact import mask
from olmkit.errors import InputError

# Whole names or narrow patterns only: GO* or CARGO_* would let a token through.
_ALLOWED = """
    PATH USER LOGNAME LANG LANGUAGE LC_* TZ LD_LIBRARY_PATH DYLD_LIBRARY_PATH
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS
    CC CXX PKG_CONFIG_PATH SDKROOT DEVELOPER_DIR
    GOROOT GOPATH GOBIN GOCACHE GOMODCACHE GOENV GOFLAGS GOPROXY GOPRIVATE GONOPROXY GOSUMDB
    GONOSUMDB GOINSECURE GOTOOLCHAIN GOWORK GOEXPERIMENT GODEBUG GO111MODULE CGO_ENABLED CGO_*FLAGS
    VIRTUAL_ENV CONDA_PREFIX PYTHONHOME PYTHONPATH PYTHONUSERBASE PYTHONNOUSERSITE PYTHONUTF8
    PYTHONIOENCODING PYTHONDONTWRITEBYTECODE PYENV_ROOT PYENV_VERSION WORKON_HOME
    UV_CACHE_DIR UV_PYTHON UV_PYTHON_INSTALL_DIR UV_PROJECT_ENVIRONMENT
    POETRY_CACHE_DIR POETRY_VIRTUALENVS_PATH POETRY_VIRTUALENVS_IN_PROJECT
    ASDF_DIR ASDF_DATA_DIR ASDF_CONFIG_FILE ASDF_*_VERSION MISE_DATA_DIR
    CARGO_HOME CARGO_TARGET_DIR RUSTUP_HOME RUSTUP_TOOLCHAIN RUSTFLAGS
    JAVA_HOME JAVA_TOOL_OPTIONS M2_HOME MAVEN_HOME MAVEN_USER_HOME MAVEN_OPTS GRADLE_USER_HOME
    NODE_PATH NVM_DIR VOLTA_HOME ANSIBLE_COLLECTIONS_PATH ANSIBLE_ROLES_PATH
""".split()  # noqa: SIM905 - a list would take a line for each name

# Where each tool looks when its variable is not set. With another HOME it must be told.
_UNDER_HOME = {
    "ASDF_CONFIG_FILE": ".asdfrc",
    "ASDF_DATA_DIR": ".asdf",
    "CARGO_HOME": ".cargo",
    "GRADLE_USER_HOME": ".gradle",
    "MAVEN_USER_HOME": ".m2",
    "MISE_DATA_DIR": ".local/share/mise",
    "PYENV_ROOT": ".pyenv",
    "PYTHONUSERBASE": ".local",
    "RUSTUP_HOME": ".rustup",
    "UV_CACHE_DIR": ".cache/uv",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
    "VOLTA_HOME": ".volta",
    "WORKON_HOME": ".local/share/virtualenvs",
}
_SET_BY_OLMKIT = ("KUBECONFIG", "TMPDIR")
_URL_LOGIN = re.compile(r"(?<=://)(?:(?!://)\S)*@")


def passed(flags: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that `--env NAME` and `--env NAME=VALUE` ask for."""
    variables: dict[str, str] = {}
    for flag in flags:
        name, has_value, value = flag.partition("=")
        if not name or "\0" in flag:
            raise InputError("--env takes NAME or NAME=VALUE")
        if name in _SET_BY_OLMKIT:
            raise InputError(f"--env cannot pass {name}: the command is given one of its own")
        if not has_value and name not in environ:
            raise InputError(f"--env {name}: that variable is not set; export it, or give a value")
        value = value if has_value else environ[name]
        if variables.setdefault(name, value) != value:
            raise InputError(f"--env gives {name} two different values")
    return variables


def allowed(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables of the allow-list, less any credentials in their values."""
    variables = {}
    for name, value in environ.items():
        if not any(fnmatchcase(name, pattern) for pattern in _ALLOWED):
            continue
        bare = _URL_LOGIN.sub("", value)
        if name.upper().endswith("_PROXY"):
            bare = bare.rpartition("@")[2]  # a proxy may be written without its scheme
        is_search_path = name.endswith("PATH")  # "/a/auth:/b" would look like a password
        if is_search_path or mask(bare) == bare:
            variables[name] = bare
        if variables.get(name) != value:
            events.note(f"The credentials in {name} are withheld; to pass them, add --env {name}")
    return variables


def move_home(variables: Mapping[str, str], home: Path) -> dict[str, str]:
    """Make `home` the HOME, and point the toolchains at their folders in the user's own."""
    real = Path.home()
    places = {name: real / path for name, path in _UNDER_HOME.items()}
    places["POETRY_CACHE_DIR"] = platformdirs.user_cache_path("pypoetry")
    moved = {name: str(path) for name, path in places.items() if path.exists()}
    moved |= _go_defaults(real, variables.get("GOENV"))
    moved |= {name: value for name, value in variables.items() if value}
    # Java takes its home from the system, not from HOME. Maven alone needs the user's, for ~/.m2.
    if shutil.which("java") or "JAVA_HOME" in variables:
        options = variables.get("JAVA_TOOL_OPTIONS", "")
        moved["JAVA_TOOL_OPTIONS"] = f'{options} -Duser.home="{home}"'.lstrip()
        if " " not in str(real):  # mvn splits its options at each space
            moved["MAVEN_OPTS"] = f"-Duser.home={real} {variables.get('MAVEN_OPTS', '')}".rstrip()
    home.mkdir()
    with suppress(FileNotFoundError):  # asdf has no variable for the user's default versions
        shutil.copyfile(real / ".tool-versions", home / ".tool-versions")
    return moved | {"HOME": str(home)}


def _go_defaults(home: Path, named_settings: str | None) -> dict[str, str]:
    """Go's folders, unless `go env -w` has chosen others: a variable would override that file."""
    settings = Path(named_settings or platformdirs.user_config_path("go") / "env")
    defaults = {
        "GOENV": settings,
        "GOPATH": home / "go",
        "GOCACHE": platformdirs.user_cache_path("go-build"),
    }
    with suppress(OSError):
        for line in settings.read_text(encoding="utf-8", errors="replace").splitlines():
            defaults.pop(line.partition("=")[0], None)
    return {name: str(path) for name, path in defaults.items()}
