"""The plugin's options and settings. An option overrides the setting of the same name."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from olmkit.duration import parse_duration
from olmkit.errors import InputError
from olmkit.testing.options import Options


def read_settings(config: pytest.Config) -> Options:
    """They are those of `olmkit test`, and are refused in the same combinations."""
    kubeconfig, context = config.getoption("olmkit_kubeconfig"), config.getoption("olmkit_context")
    here = config.invocation_params.dir
    # The configuration file describes the sandbox, which a named cluster replaces.
    has_sandbox = not (kubeconfig or context)

    def for_sandbox(name: str) -> Any:
        return config.getoption(name) or (has_sandbox and config.getini(name))

    pods: Any = for_sandbox("olmkit_pods") or "simulated"
    is_real = has_sandbox and pods == "real"
    version = has_sandbox and for_sandbox("olmkit_k8s_version")
    configured = _images(config.getini("olmkit_image") if is_real else [], config.rootpath)
    timeout = config.getoption("olmkit_timeout") or config.getini("olmkit_timeout") or "2m"
    try:
        return Options(
            kubeconfig=kubeconfig and os.fspath(here / kubeconfig),
            context=context,
            olms=[config.getoption("olmkit_olm") or config.getini("olmkit_olm") or "v0"],
            push_to=config.getoption("olmkit_push_to"),
            k8s_versions=[version] if version else [],
            pods=pods,
            images=dict([*configured, *_images(config.getoption("olmkit_image"), here)]),
            egress=config.getoption("olmkit_egress")
            or (is_real and config.getini("olmkit_egress")),
            timeout=parse_duration(timeout),
            ignore={*config.getoption("olmkit_ignore"), *config.getini("olmkit_ignore")},
        )
    except InputError as error:
        pytest.fail(str(error).replace("--", "--olmkit-"), pytrace=False)


def _images(pairs: list[str], folder: Path) -> Iterator[tuple[str, str]]:
    """A source that is a path starts at `folder`."""
    for name, sign, source in (pair.partition("=") for pair in pairs):
        if not (name and sign and source):
            raise InputError("write --image as NAME=SOURCE")
        yield name, os.fspath(folder / source) if (folder / source).exists() else source
