"""The environment of the command of `--run`: the container's variables, and a few of the user's.

An operator acts on the credentials that it finds, so it inherits only what builds and starts it.
"""

import base64
import math
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import platformdirs

from olmkit import events
from olmkit.api.pods import quantity
from olmkit.diagnosis.snapshot.redact import mask
from olmkit.errors import InputError
from olmkit.objects import Object, dig

LOOPBACK = "127.0.0.1"

Sources = Mapping[tuple[str, str], Object]
"""A namespace's ConfigMaps and Secrets, by kind and name."""

_REFERENCES = {"configMap": "ConfigMap", "secret": "Secret"}


def merge(inherited: Mapping[str, str], declared: Mapping[str, str]) -> dict[str, str]:
    """The container's variables over this machine's, except those that find local programs."""
    local = {name: inherited[name] for name in ("PATH", "HOME") if name in inherited}
    return {**inherited, **declared, **local}


def declared(pod: Object, container: Object, sources: Sources) -> dict[str, str]:
    """The container's variables. One whose source does not exist is left unset."""
    variables: dict[str, str] = {}
    for item in container.get("envFrom") or ():
        for field, kind in _REFERENCES.items():
            data = _data(sources, kind, dig(item, f"{field}Ref", "name"))
            variables |= {item.get("prefix", "") + key: value for key, value in data.items()}
    for item in container.get("env") or ():
        if not item.get("valueFrom"):
            variables[item["name"]] = _expand(item.get("value", ""), variables)
        elif (value := _look_up(item["valueFrom"], pod, container, sources)) is not None:
            variables[item["name"]] = value
    # No environment can hold a NUL, which a binary Secret may.
    return {name: value for name, value in variables.items() if "\0" not in value}


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` is an earlier variable if there is one, and `$$` is a dollar."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]),
        text,
    )


def _look_up(origin: Object, pod: Object, container: Object, sources: Sources) -> str | None:
    if path := dig(origin, "fieldRef", "fieldPath"):
        return _field(pod, path)
    if reference := origin.get("resourceFieldRef"):
        named = {item["name"]: item for item in pod["spec"]["containers"]}
        return _resource(named.get(reference.get("containerName"), container), reference)
    for field, kind in _REFERENCES.items():
        if reference := origin.get(f"{field}KeyRef"):
            return _data(sources, kind, reference.get("name")).get(reference["key"])
    return None


def _field(pod: Object, path: str) -> str:
    if path.startswith(("status.podIP", "status.hostIP")):
        return LOOPBACK
    fields, _, key = path.removesuffix("']").partition("['")
    return str(dig(pod, *fields.split("."), *filter(None, [key]), default=""))


def _resource(container: Object, reference: Object) -> str | None:
    """A request or a limit, in units of the divisor. With no limit, the machine is the limit."""
    bound, _, name = reference["resource"].partition(".")
    amount = dig(container, "resources", bound, name, default="0" if bound == "requests" else None)
    if amount is None:
        return None
    divisor = quantity(reference.get("divisor", "1")) or 1
    return str(math.ceil((quantity(amount) or 0) / divisor))


def _data(sources: Sources, kind: str, name: str | None) -> dict[str, str]:
    data: dict[str, str] = dig(sources.get((kind, name or "")), "data", default={})
    if kind == "ConfigMap":
        return data
    return {
        key: base64.b64decode(text).decode(errors="surrogateescape") for key, text in data.items()
    }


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
