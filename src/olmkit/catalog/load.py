"""Loading a file-based catalog from a folder or a file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.errors import InputError
from olmkit.yamlio import Document

IGNORE_FILE = ".indexignore"
MAX_FILE_BYTES = 1 << 30

# Whether one ignore file excludes a path, or None where it says nothing about it.
_Rule = Callable[[Path], bool | None]


def load_catalog(path: Path) -> Catalog:
    """The catalog at a path, or an InputError whose findings name all that cannot be read."""
    problems = Problems("catalog-invalid")
    documents = list(read_blobs(path, problems))
    if problems.fatal:
        raise problems.error()
    return Catalog(documents)


def read_blobs(root: Path, problems: Problems) -> Iterator[Document]:
    """The blobs that can be read. What is wrong with the rest goes to `problems`."""
    for path in catalog_files(root):
        with problems.collecting():
            documents = yamlio.load(path, limit=MAX_FILE_BYTES)
            yield from (item for item in documents if schemas.admit(item, problems))


def catalog_files(root: Path) -> list[Path]:
    """Every file, whatever its name, that no .indexignore excludes. Linked folders are skipped."""
    if not root.exists():
        raise InputError("no such file or folder", file=root)
    return list(_walk(root, ())) if root.is_dir() else [root]


def _walk(folder: Path, rules: Sequence[_Rule]) -> Iterator[Path]:
    if (folder / IGNORE_FILE).is_file():
        rules = [_ignore_rule(folder), *rules]
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            # A mounted ConfigMap keeps second copies of its files in folders named `..*`.
            if not path.is_symlink() and path.name != ".git" and not path.name.startswith(".."):
                yield from _walk(path, rules)
        elif path.name != IGNORE_FILE and path.is_file():
            verdicts = (rule(path) for rule in rules)
            if not next((verdict for verdict in verdicts if verdict is not None), False):
                yield path


def _ignore_rule(folder: Path) -> _Rule:
    from pathspec import GitIgnoreSpec

    lines = files.read(folder / IGNORE_FILE).decode("utf-8-sig", "replace").splitlines()
    try:
        spec = GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise InputError(str(error), file=folder / IGNORE_FILE) from None
    return lambda path: spec.check_file(path.relative_to(folder)).include
