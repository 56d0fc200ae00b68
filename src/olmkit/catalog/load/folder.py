"""Loading a file-based catalog from a folder or a file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.load.saved import AS_UTF8, saving_faults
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
    if root.is_dir():
        _note_strays(root, set(paths), problems)
    yaml_sizes = [path.stat().st_size for path in paths if path.suffix != ".json"]
    shareable = sum(yaml_sizes) - max(yaml_sizes, default=0)
    with Workers(jobs if shareable > _MIN_BYTES_FOR_WORKERS else 1) as workers:
        for documents, found in workers.map(_read_file, paths, ahead=len(paths)):
            problems.absorb(found)
            yield from documents


def _read_file(path: Path) -> tuple[list[Document], Problems]:
    problems = Problems("catalog-invalid")
    documents = read_documents(path, problems)
    return [item for item in documents if schemas.check_blob(item, problems)], problems


def read_documents(path: Path, problems: Problems) -> list[Document]:
    """Those of one file, or of the standard input if the path is `-`."""
    try:
        if path == Path("-"):
            return yamlio.load_argument(path)
        data = files.read(path, limit=MAX_FILE_BYTES)
        documents = yamlio.parse(data, file=str(path))
    except InputError as error:
        is_stray = path != Path("-") and path.suffix not in yamlio.SUFFIXES
        problems.refuse(error, schemas.IGNORE_IT if is_stray else "")
        return []
    for fault, remedy in saving_faults(data, documents, str(path)):
        problems.note(fault, remedy)
    return documents


def catalog_files(root: Path) -> list[Path]:
    """Every file, whatever its name, that no .indexignore excludes. Linked folders are skipped."""
    if not root.exists():
        raise InputError("no such file or folder", file=root)
    return list(_walk(root, (), as_opm=False)) if root.is_dir() else [root]


def _note_strays(root: Path, read: set[Path], problems: Problems) -> None:
    """Report what olmkit passes over, and opm would take for a part of the catalog."""
    strays = (path for path in _walk(root, (), as_opm=True) if path not in read)
    for path in dict.fromkeys(_outermost(path, root) for path in strays):
        nearby = (folder / IGNORE_FILE for folder in path.parents if folder.is_relative_to(root))
        marked = (
            it for it in nearby if it.is_file() and yamlio.encoding_of(files.read(it)) != "utf-8"
        )
        if ignore_file := next(marked, None):
            cause = f"opm does not see that this file excludes {path.name}"
            problems.note(InputError(cause, file=ignore_file), AS_UTF8)
        else:
            cause = "opm would read this as a part of the catalog"
            problems.note(InputError(cause, file=path), schemas.IGNORE_IT)


def _outermost(path: Path, root: Path) -> Path:
    folders = (it for it in reversed(path.parents) if root in it.parents and _is_private(it))
    return next(folders, path)


def _is_private(folder: Path) -> bool:
    """A mounted ConfigMap keeps second copies of its files in folders named `..*`."""
    return folder.name == ".git" or folder.name.startswith("..")


def _walk(folder: Path, rules: Sequence[_Rule], *, as_opm: bool) -> Iterator[Path]:
    if (folder / IGNORE_FILE).is_file():
        rules = [_ignore_rule(folder, as_opm=as_opm), *rules]
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            if as_opm or not _is_private(path):
                yield from _walk(path, rules, as_opm=as_opm)
        # A draft belongs to a command that is still writing.
        elif (as_opm or path.is_file()) and not path.match(files.DRAFTS):
            verdicts = (rule(path) for rule in rules)
            is_ignored = next((verdict for verdict in verdicts if verdict is not None), False)
            if not is_ignored and path.name != IGNORE_FILE:
                yield path


def _ignore_rule(folder: Path, *, as_opm: bool) -> _Rule:
    from pathspec import GitIgnoreSpec, PathSpec

    file = folder / IGNORE_FILE
    # opm matches the bytes as they are, and takes a `!` in brackets for a character.
    if as_opm:
        text = files.read(file).decode(errors="replace").replace("[!", r"[\!")
    else:
        text = yamlio.read_text(file)
    try:
        as_git = GitIgnoreSpec.from_lines(map(str.strip, text.splitlines()))
    except ValueError as error:
        raise InputError(str(error), file=file) from None
    # Unlike git, opm lets the last pattern that matches decide, even if it matches only a folder.
    spec = PathSpec(as_git.patterns) if as_opm else as_git
    return lambda path: spec.check_file(path.relative_to(folder)).include
