"""Loading a file-based catalog from a folder or a file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.load.workers import Workers
from olmkit.catalog.model import Catalog
from olmkit.errors import InputError
from olmkit.yamlio import Document

IGNORE_FILE = ".indexignore"
MAX_FILE_BYTES = 1 << 30
_MIN_BYTES_FOR_WORKERS = 2 << 20

# Whether one ignore file excludes a path, or None where it says nothing about it.
_Rule = Callable[[Path], bool | None]


def load_catalog(path: Path) -> Catalog:
    """The catalog at a path, or an InputError whose findings name all that cannot be read."""
    problems = Problems("catalog-invalid")
    documents = list(read_blobs(path, problems))
    problems.check()
    return Catalog(documents)


def read_blobs(root: Path, problems: Problems, *, jobs: int = 1) -> Iterator[Document]:
    """The blobs that can be read. What is wrong with the rest goes to `problems`."""
    paths = catalog_files(root)
    yaml_sizes = [path.stat().st_size for path in paths if path.suffix != ".json"]
    shareable = sum(yaml_sizes) - max(yaml_sizes, default=0)
    with Workers(jobs if shareable > _MIN_BYTES_FOR_WORKERS else 1) as workers:
        for documents, found in workers.map(_read_file, paths, ahead=len(paths)):
            problems.absorb(found)
            yield from documents


def _read_file(path: Path) -> tuple[list[Document], Problems]:
    problems, documents = Problems("catalog-invalid"), []
    with problems.collecting():
        documents = yamlio.load(path, limit=MAX_FILE_BYTES)
    return [item for item in documents if schemas.check_blob(item, problems)], problems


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
        elif path.name != IGNORE_FILE and path.is_file() and not path.match(files.DRAFTS):
            verdicts = (rule(path) for rule in rules)
            if not next((verdict for verdict in verdicts if verdict is not None), False):
                yield path


def _ignore_rule(folder: Path) -> _Rule:
    from pathspec import GitIgnoreSpec

    lines = yamlio.read_text(folder / IGNORE_FILE).splitlines()
    try:
        spec = GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise InputError(str(error), file=folder / IGNORE_FILE) from None
    return lambda path: spec.check_file(path.relative_to(folder)).include
