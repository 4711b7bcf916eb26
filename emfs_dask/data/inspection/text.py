"""An inspection in words."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

from emfs_dask.data.inspection.survey import MOST_FILES
from emfs_dask.data.readers import label_text
from emfs_dask.data.readers.names import listing, quoted
from emfs_dask.data.windows.summary import describe_rates

_MOST_LISTED_FILES = 8
_MOST_LISTED_SIGNALS = 12
_HOLDS = {
    "readings": "Readings",
    "rows": "A table",
    "intervals": "Labels as intervals",
    "notes": "No readings",
}
_COUNTS = {
    "gaps": "gaps",
    "time_reversals": "steps back in time",
    "repeated_times": "repeated times",
    "missing_readings": "missing readings",
}


def describe_inspection(found: Mapping[str, Any]) -> str:
    lines = []
    if found["n_files"] > MOST_FILES:
        lines += [f"{found['n_files']:,} files, of which the first {MOST_FILES} were opened.", ""]
    for kind in found["kinds"]:
        files = kind["files"]
        lines.append(f"{_HOLDS[kind['holds']]}:")
        lines += [f"  {_file(file)}" for file in files[:_MOST_LISTED_FILES]]
        if len(files) > _MOST_LISTED_FILES:
            lines.append(f"  and {len(files) - _MOST_LISTED_FILES} more, which --json lists")
        lines += [*(_columns(kind) if kind["holds"] != "notes" else ()), ""]
    if parts := found["name_parts"]:
        lines.append("The names hold:")
        lines += [f"  {{{name}}}: {listing(values)}" for name, values in parts.items()]
        if any(name.startswith("part") for name in parts):
            lines.append("In --pattern, write {label} for a class, and {domain} for a person.")
        lines.append("")
    lines += [f"Problem: {problem}" for problem in found["problems"]]
    lines.append(f"Suggested for `emfs {found['command']}`, beside any options that you gave:")
    lines.append(f"  {shlex.join(as_arguments(found['suggested'])) or '(nothing more)'}")
    if found["command"] == "ingest":
        lines.append("There is no time column. If the rows are readings, give --rate HZ.")
    return "\n".join(lines)


def as_arguments(options: Mapping[str, Any]) -> list[str]:
    """Options such as ``{"drop": ["a", "b"], "join": True}`` as the words of a command."""
    words = []
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            words += [f"--{name}"] if value is True else [f"--{name}", label_text(value)]
    return words


def _file(file: Mapping[str, Any]) -> str:
    facts = []
    if "rows" in file:
        facts.append(f"{'' if file['read_whole'] else 'in the first '}{file['rows']:,} rows")
    if "rate" in file:
        facts.append(describe_rates(file.get("rates", [file["rate"]])))
    facts += [file["span"]] if "span" in file else []
    facts += [f"{title}: {file[name]:,}" for name, title in _COUNTS.items() if file.get(name)]
    return f"{file['name']!r}  {', '.join(facts)}".rstrip()


def _columns(kind: Mapping[str, Any]) -> list[str]:
    signals = [column for column in kind["columns"] if column["role"] == "signal"]
    hidden = {column["name"] for column in signals[_MOST_LISTED_SIGNALS:]}
    signal = "channel" if kind["holds"] == "readings" else "feature"
    rows = [("Column", "Role", "First values")]
    for column in (column for column in kind["columns"] if column["name"] not in hidden):
        name = quoted(column["name"]) + (f" in {quoted(column['unit'])}" if column["unit"] else "")
        role = signal if column["role"] == "signal" else column["role"]
        role += f"? ({column['guessed']})" if column["guessed"] else ""
        cells = (re.sub(r"^(-?\d+\.\d{7})\d{6,}$", r"\1", cell) for cell in column["examples"])
        rows.append((name, role, ", ".join(quoted(cell)[1:-1] for cell in cells)))
    first, second = (max(len(row[i]) for row in rows) for i in (0, 1))
    lines = [f"    {name:{first}}  {role:{second}}  {values}" for name, role, values in rows]
    return lines + [f"    and {len(hidden):,} more {signal}s"] * bool(hidden)
