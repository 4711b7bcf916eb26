"""Choose among an input's files, and take columns from their paths: ``{person}-{label}-*.csv``."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.readers.options import ReadOptions
from emfs_dask.data.skipped import on_skipped
from emfs_dask.errors import InputError

_FIELD = re.compile(r"\{([^\W\d]\w*)\}")


def choose_files(found: list[InputFile], options: ReadOptions) -> list[InputFile]:
    """The files that ``exclude`` and ``pattern`` leave, with the pattern's fields."""
    files = [f for f in found if not any(path_matches(f, glob) for glob in options.exclude)]
    if not files:
        raise InputError(f"--exclude leaves none of the files, such as {found[0]}.")
    if options.pattern:
        matching = [
            replace(file, fields=fields, constants={**file.constants, **fields})
            for file in files
            if (fields := _fields(file, options.pattern)) is not None
        ]
        # A source's pattern is no demand on new files, which may have no label to be named after.
        if not matching and options.pattern != options.recipe.get("pattern"):
            raise InputError(
                f"--pattern {quoted(options.pattern)} fits none of the files, such as {files[0]}. "
                "It must fit the end of the path, with the file's ending."
            )
        files = matching or files
    name_skipped(found, files)
    return files


def name_skipped(found: Sequence[InputFile], chosen: Sequence[InputFile]) -> None:
    kept = {file.path for file in chosen}
    if skipped := [str(file) for file in found if file.path not in kept]:
        on_skipped.get()(skipped)


def path_matches(file: InputFile, glob: str) -> bool:
    """Whether the end of the file's path fits ``glob``."""
    return _fields(file, glob) is not None


def field_names(pattern: str | None) -> list[str]:
    return list(dict.fromkeys(_FIELD.findall(pattern or "")))


def pattern_parts(pattern: str) -> list[str]:
    """The pattern's folders and its file name. Windows' backslashes separate them too."""
    return [part for part in re.split(r"[/\\]", pattern) if part not in ("", ".")]


def _fields(file: InputFile, pattern: str) -> Mapping[str, str] | None:
    tail = file.path.split("/")[-len(pattern_parts(pattern)) :]
    match = _compile(pattern).fullmatch("/".join(tail))
    return match and match.groupdict()


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    """A field takes as little as it can, and ``*`` as much. Neither crosses a folder."""
    expression, seen = "", set()
    for token in re.findall(r"\{[^{}/]*\}|\*+|.", "/".join(pattern_parts(pattern)), re.DOTALL):
        if field := _FIELD.fullmatch(token):
            expression += f"(?P={field[1]})" if token in seen else f"(?P<{field[1]}>[^/]+?)"
            seen.add(token)
        elif token[0] in "{}":
            raise InputError(
                f"The pattern {quoted(pattern)} has {quoted(token)}, where a field must be one "
                "word in braces, such as {person}."
            )
        else:
            expression += {"*": "[^/]*", "?": "[^/]"}.get(token[0], re.escape(token))
    return re.compile(expression, re.IGNORECASE)
