"""Guess what the files' names hold: the parts that differ between them may be columns."""

from __future__ import annotations

import re
from collections.abc import Sequence

from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.windows.channels import stem

_SENSOR = re.compile(
    r"(linear ?)?acc(el\w*)?|gyro?(scope)?|mag(n\w*)?|baro\w*|gravity|orientation|pressure|"
    r"hr|heart ?rate|eda|gsr|bvp|ppg|ecg|emg|temp(erature)?",
    re.IGNORECASE,
)


def are_sensors(names: Sequence[str]) -> bool:
    """Whether several of these names are those of common sensors."""
    return len({name.lower() for name in names if _SENSOR.fullmatch(name)}) > 1


def guess_pattern(files: Sequence[InputFile]) -> tuple[str | None, dict[str, list[str]]]:
    """A pattern for names of several parts that all have the same form, and its fields' values."""
    names = [file.path.rpartition("/")[2] for file in files]
    parts = [re.split(r"([-_ ])", stem(name)) for name in names]
    forms = {
        (tuple(own[1::2]), name[len(stem(name)) :]) for own, name in zip(parts, names, strict=True)
    }
    if len(forms) > 1 or len(parts[0]) == 1:
        return None, {}
    pattern, fields = "", dict[str, list[str]]()
    sensors: Sequence[str] = ()
    for place, values in enumerate(zip(*parts, strict=True)):
        distinct = list(dict.fromkeys(values))
        if len(distinct) == 1:
            pattern += distinct[0] if place % 2 else "*"
        elif "sensor" in fields and len({*zip(values, sensors, strict=True)}) == len(
            fields["sensor"]
        ):
            pattern += "*"  # it goes with the sensor, as its rate does
        else:
            name = f"part{place // 2 + 1}"
            if "sensor" not in fields and are_sensors(distinct):
                name, sensors = "sensor", values
            pattern, fields[name] = pattern + f"{{{name}}}", distinct
    return (pattern + forms.pop()[1], fields) if fields else (None, {})
