"""The blocking twins of the coroutines in `olmkit.aio`."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from olmkit import aio

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise RuntimeError(f"an event loop is running; await olmkit.aio.{function.__name__}()")
        return asyncio.run(function(*arguments, **keywords))

    return call


diagnose = _blocking(aio.diagnose)
install_olm = _blocking(aio.install_olm)
olm_status = _blocking(aio.olm_status)
resolve = _blocking(aio.resolve)
test = _blocking(aio.test)
uninstall_olm = _blocking(aio.uninstall_olm)
upgrade_olm = _blocking(aio.upgrade_olm)
validate = _blocking(aio.validate)
