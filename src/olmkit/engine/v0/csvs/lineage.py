"""Which of a namespace's CSVs replace which."""

from collections.abc import Iterable

from olmkit.objects import Object, dig, name_of


def _replaced(csv: Object) -> str:
    return str(dig(csv, "spec", "replaces", default=""))


def predecessors(csv: Object, neighbours: Iterable[Object]) -> list[Object]:
    """The CSV that this one replaces, the one before that, and so on."""
    remaining = {name_of(other): other for other in neighbours if name_of(other) != name_of(csv)}
    chain = [csv]
    while earlier := remaining.pop(_replaced(chain[-1]), None):
        chain.append(earlier)
    return chain[1:]


def successors(csv: Object, neighbours: Iterable[Object]) -> list[Object]:
    """The CSV that replaces this one, the one after that, and so on."""
    remaining = {_replaced(other): other for other in neighbours if name_of(other) != name_of(csv)}
    chain = [csv]
    while later := remaining.pop(name_of(chain[-1]), None):
        chain.append(later)
    return chain[1:]
