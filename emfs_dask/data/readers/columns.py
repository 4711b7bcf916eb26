"""Give each column of a table its role: feature, label, domain, kept or ignored."""

from __future__ import annotations

import difflib
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from emfs_dask.data.readers.cells import is_text
from emfs_dask.data.readers.files import DATA_NAME, InputFile
from emfs_dask.data.readers.options import Columns, ReadOptions
from emfs_dask.data.readers.table import Column, OpenFile, fold, listing, quoted, tidy
from emfs_dask.errors import AdaptationWarning, InputError


@dataclass(frozen=True)
class Roles:
    """``titles`` has a name for every column of the table: its number, if it has no other."""

    titles: list[str]
    features: list[int]
    label: Column | None
    domain: Column | None
    kept: list[Column]
    unused: list[int] = field(default_factory=list)
    vouched: frozenset[Column] = frozenset()

    def title(self, column: Column) -> str:
        return column if isinstance(column, str) else self.titles[column]

    @property
    def side(self) -> list[Column]:
        wanted = (self.label, self.domain, *self.kept)
        return [column for column in dict.fromkeys(wanted) if column is not None]


class Finder:
    """Looks up the columns that a user names."""

    def __init__(
        self, table: OpenFile, file: InputFile, titles: Sequence[str] | None = None
    ) -> None:
        self.table, self.file = table, file
        names = titles or table.names or [""] * table.width
        self.titles = [name or str(i + 1) for i, name in enumerate(names)]
        self.visible = [i for i in range(table.width) if i not in table.index]
        self._exact: dict[str, list[Column]] = defaultdict(list)
        self._folded: dict[str, list[Column]] = defaultdict(list)
        named: list[tuple[str, Column]] = [(name, i) for i, name in enumerate(names) if name]
        beside = dict.fromkeys((*table.vectors, *file.constants))
        named += [(name, name) for name in beside if name not in names]
        for name, column in named:
            self._exact[name].append(column)
            self._folded[fold(name)].append(column)

    def by_name(self, name: str) -> Column | None:
        found = self._exact.get(tidy(name)) or self._folded.get(fold(name)) or []
        if len(found) > 1:
            raise InputError(f"{self.file} has several columns named {quoted(name)}. Rename them.")
        return found[0] if found else None

    def one(self, spec: str) -> Column | None:
        if (found := self.by_name(spec)) is not None:
            return found
        if spec in ("first", "last") and self.visible:
            return self.visible[0 if spec == "first" else -1]
        if re.fullmatch(r"[0-9]{1,9}", spec) and 1 <= int(spec) <= self.table.width:
            return int(spec) - 1
        return None

    def many(self, specs: Sequence[str], flag: str, *, required: bool) -> list[Column]:
        """Each spec may also be a list with commas, or a pattern with ``*``."""
        found: list[Column] = []
        for spec in specs:
            if flag == "--drop" and fold(spec) in self._folded:
                found += self._exact.get(tidy(spec)) or self._folded[fold(spec)]
            elif (column := self.one(spec)) is not None:
                found.append(column)
            elif "," in spec:
                found += self.many(
                    [part for part in spec.split(",") if part], flag, required=required
                )
            elif matches := [
                i for i in self.visible if fnmatchcase(fold(self.titles[i]), fold(spec))
            ]:
                found += matches
            elif required:
                raise self.unknown(spec, flag)
        return list(dict.fromkeys(found))

    def unknown(self, spec: str, flag: str) -> InputError:
        named = [self.titles[i] for i in self.visible] if self.table.names else []
        known = [*self.table.vectors, *named]
        advice = f"It has {listing(known)}." if known else ""
        if close := difflib.get_close_matches(spec, known, n=1):
            advice = f"Did you mean {quoted(close[0])}?"
        if DATA_NAME.search(spec.partition("::")[0]):
            advice = "There is no such file either."
        elif not self.table.names:
            advice += (
                f" Its columns have no names: give a number from 1 to {self.table.width}, first or "
                "last" + (", or a file of labels." if flag == "--label" else ".")
            )
        return InputError(f"{self.file} has no column {quoted(spec)} for {flag}. {advice.strip()}")


def assign_roles(
    table: OpenFile, file: InputFile, options: ReadOptions, columns: Columns | None
) -> Roles:
    """The roles in a source if ``columns`` is None, or else in an input that must match them."""
    finder = Finder(table, file)
    if columns is None:
        return _source_roles(finder, options)
    if table.names and isinstance(columns, Sequence):
        return _roles_by_name(finder, options, columns)
    count = len(columns) if isinstance(columns, Sequence) else columns
    return _roles_as_in_recipe(finder, options, count) or _roles_by_count(finder, options, count)


def describe(roles: Roles, table: OpenFile) -> dict[str, Any]:
    """The part of a recipe that lets later inputs be read like this one."""
    features = [roles.titles[i] for i in roles.features]
    used = {*roles.features, roles.label, roles.domain}

    def title(column: Column | None) -> str | None:
        # Y_src is no label for X_tar, even where it has the right length.
        shared = table.shares_vectors and column in table.vectors
        return None if column is None or shared else roles.title(column)

    return {
        "columns": features if table.names else len(features),
        "header": [title for i, title in enumerate(roles.titles) if i not in table.index],
        "features": features,
        "label": title(roles.label),
        "domain": title(roles.domain),
        "ignored": [title for i, title in enumerate(roles.titles) if i not in used],
        "vouched": bool(roles.vouched),
        **table.facts,
    }


def _side_roles(
    finder: Finder, options: ReadOptions, *, is_source: bool
) -> tuple[Roles, set[Column]]:
    """The roles that the options give, with all else as features, and the columns set aside."""
    found: dict[str, Column | None] = {}
    for role, spec in {"label": options.label, "domain": options.domain}.items():
        required = is_source if role == "domain" else options.need_labels != "no"
        implied = finder.table.implied.get(role)
        if spec is None:
            column: Column | None = implied
        elif implied and finder.table.renamable:
            is_name = is_text(spec) or spec in finder.table.vectors
            column = finder.by_name(spec) if is_name else None
            if column is None and required and finder.file.is_zarr:
                warnings.warn(
                    f"{finder.file} has no column {quoted(spec)} for --{role}, so the {role}s "
                    "that it stores are used.",
                    AdaptationWarning,
                    stacklevel=1,
                )
        else:
            column = finder.one(spec)
        if column is None and (finder.table.renamable or not required):
            column = implied
        if column is None and spec is not None and required:
            raise finder.unknown(spec, f"--{role}")
        found[role] = column
    kept = finder.many(options.keep, "--keep", required=True)
    aside = {*kept, *finder.many(options.drop, "--drop", required=is_source)}
    vouched = frozenset(finder.many(options.use, "--use", required=is_source))
    taken = {*aside, *found.values()}
    features = [
        i
        for i in range(finder.table.width)
        if i not in taken and (i not in finder.table.index or i in vouched)
    ]
    return Roles(finder.titles, features, found["label"], found["domain"], kept, [], vouched), aside


def _source_roles(finder: Finder, options: ReadOptions) -> Roles:
    roles, _ = _side_roles(finder, options, is_source=True)
    if not roles.features:
        raise InputError(
            f"{finder.file} has no column left to be a feature. Its columns are "
            f"{listing(finder.titles)}. If those are several, give --delimiter."
        )
    for i in roles.features:
        finder.by_name(finder.titles[i])  # features are matched by name later, so no two share one
    return roles


def _roles_by_name(finder: Finder, options: ReadOptions, names: Sequence[str]) -> Roles:
    found = [finder.by_name(name) for name in names]
    # A column without a name goes by its number.
    found = [
        finder.titles.index(name) if column is None and name in finder.titles else column
        for name, column in zip(names, found, strict=True)
    ]
    features = [column for column in found if isinstance(column, int)]
    if len(set(features)) < len(names):
        absent = [
            name
            for name, i in zip(names, found, strict=True)
            if not isinstance(i, int) or found.count(i) > 1
        ]
        others = [finder.titles[i] for i in finder.visible if i not in found]
        raise InputError(
            f"{finder.file} lacks {len(absent):,} of the {len(names):,} feature columns: "
            f"{listing(absent)}." + (f" Its other columns are {listing(others)}." if others else "")
        )
    roles, _ = _side_roles(finder, options, is_source=False)
    chosen = set(features)
    if roles.label in chosen and options.need_labels != "no":
        raise InputError(f"{finder.file}: {options.label!r} is a feature, so it is no label.")
    return replace(
        roles,
        features=features,
        label=None if roles.label in chosen else roles.label,
        domain=None if roles.domain in chosen else roles.domain,
        unused=[i for i in roles.features if i not in chosen],
    )


def _roles_as_in_recipe(finder: Finder, options: ReadOptions, count: int) -> Roles | None:
    """Take a table to have the source's columns, with or without its label, if the width fits."""
    recipe = options.recipe
    if len(recipe.get("features", ())) != count:
        return None
    without_label = [title for title in recipe["header"] if title != recipe["label"]]
    for header in (recipe["header"], without_label):
        if len(header) != len(finder.visible):
            continue
        titles = [""] * finder.table.width
        for i, title in zip(finder.visible, header, strict=True):
            titles[i] = title
        borrowed = Finder(finder.table, finder.file, titles)
        features = [i for i in map(borrowed.by_name, recipe["features"]) if isinstance(i, int)]
        if finder.table.names:  # the user's words are this file's names, not the source's numbers
            borrowed = finder
        if header != recipe["header"] and options.label == recipe["label"]:
            options = replace(options, label=None)
        roles, aside = _side_roles(borrowed, options, is_source=False)
        if {*aside, roles.label, roles.domain}.isdisjoint(features):
            return replace(roles, features=features)
    return None


def _roles_by_count(finder: Finder, options: ReadOptions, count: int) -> Roles:
    roles, _ = _side_roles(finder, options, is_source=False)
    if len(roles.features) < count and options.need_labels == "no":
        bare, _ = _side_roles(finder, replace(options, label=None), is_source=False)
        if len(bare.features) < count:
            bare, _ = _side_roles(
                finder, replace(options, label=None, domain=None, drop=()), is_source=False
            )
        if len(bare.features) == count:
            return bare
    if len(roles.features) != count:
        raise InputError(
            f"{finder.file} has {len(roles.features):,} feature columns where {count:,} are "
            "needed, and without names on both sides they cannot be matched. Set extra ones aside "
            "with --drop or --keep, or give --layout if the samples lie the other way round."
        )
    return roles
