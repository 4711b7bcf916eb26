"""Show how an input would be read, and suggest the options, from a bounded part of it.

`roles` guesses what each column holds, `names` what the files' names hold, and `survey` puts the
guesses together and measures the clocks. Only this command guesses: the others stop and ask.
"""

from emfs_dask.data.inspection.survey import inspect_input
from emfs_dask.data.inspection.text import describe_inspection

__all__ = ["describe_inspection", "inspect_input"]
