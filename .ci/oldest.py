"""Print pip constraints that pin each dependency at the lowest version that we declare."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
tested = [*project["dependencies"], *extras["hdf5"], *extras["download"], *extras["onnx"]]
for requirement in tested:
    name, lowest = re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement).groups()
    print(f"{name}=={lowest}")
