"""Asking registries about many images at once. One image's failure does not hide another's."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from olmkit import events, tasks
from olmkit.errors import InputError, OlmkitError
from olmkit.oci.failures import UnreachableError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries

Failures = dict[str, OlmkitError]
"""By image. Only a `NotFoundError` means that the registry said that it has no such image."""


def check_images(images: Iterable[str], options: RegistryOptions | None) -> Failures:
    """The images that cannot be pulled. A HEAD asks, which registries do not count as a pull."""

    async def require(registries: Registries, reference: Reference) -> str:
        await registries.require(reference)
        return ""

    return asyncio.run(_ask_each(images, require, options, "Checking images"))[1]


def resolve_tags(
    images: Iterable[str], options: RegistryOptions | None
) -> tuple[dict[str, str], Failures]:
    """Each image named by its digest, which is that of the index if it has several platforms."""

    async def pin(registries: Registries, reference: Reference) -> str:
        _, digest = await registries.manifest(reference)
        return str(reference.pinned(digest))

    return asyncio.run(_ask_each(images, pin, options, "Looking up digests"))


async def _ask_each(
    images: Iterable[str],
    ask: Callable[[Registries, Reference], Awaitable[str]],
    options: RegistryOptions | None,
    title: str,
) -> tuple[dict[str, str], Failures]:
    answers: dict[str, str] = {}
    failures: Failures = {}
    spellings: dict[Reference, list[str]] = {}
    for image in sorted(set(images)):
        try:
            spellings.setdefault(Reference.parse(image), []).append(image)
        except InputError as error:
            failures[image] = error
    silent: Failures = {}  # by host, so that a dead one costs one timeout and not one an image

    async def visit(reference: Reference) -> None:
        host = registries.options.mirrored(reference).host
        try:
            if host in silent:
                failures.update(dict.fromkeys(spellings[reference], silent[host]))
            else:
                answer = await ask(registries, reference)
                answers.update(dict.fromkeys(spellings[reference], answer))
        except OlmkitError as error:
            failures.update(dict.fromkeys(spellings[reference], error))
            if isinstance(error, UnreachableError):
                silent[host] = error
        task.advance()

    if spellings:
        async with Registries(options) as registries:
            with events.task(title, total=len(spellings)) as task:
                await tasks.gather(*map(visit, spellings))
    return answers, failures
