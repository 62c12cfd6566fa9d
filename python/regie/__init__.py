"""Runs very many tool-calling LLM agents at once, inside rate limits and a hard budget.

    results = regie.run("job.toml", frame, tools=[brand_info], budget=50)
    results.to_pandas()

The `regie` command does the work. This package starts it, and answers its calls to your functions.
"""

from ._errors import Error, JobError, NotMet, Unfinished
from ._results import Results
from ._run import run

__all__ = ["Error", "JobError", "NotMet", "Results", "Unfinished", "run"]
