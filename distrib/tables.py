"""A run's logs as tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.episodes import Episodes
from distrib.monitoring.traces import MEASURE, Traces

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """Three tables, each a dict of columns of one length, as `pandas.DataFrame` takes them. NaN marks no value."""

    episodes: Columns  # of training: `steps`, `return`, `length`, and each number in the last `info`, by its key
    evaluations: Columns  # `steps`, `mean_return`, `standard_error` and more, and each measure as `info/KEY`
    metrics: Columns  # `steps`, `seconds`, every gauge and slot of the ISV, and each measure as `info/KEY`

    def __repr__(self) -> str:
        """Gives each table's size, where its columns would fill many screens."""
        sizes = (f"{name}: {len(table['steps']):,} rows of {len(table)} columns" for name, table in vars(self).items())
        return f"History({', '.join(sizes)})"


def history_of(episodes: Episodes, evaluations: Traces, metrics: Traces) -> History:
    columns: Columns = {"steps": episodes.steps, "return": episodes.returns, "length": episodes.lengths}
    for key, values in episodes.measures.items():
        name = key
        while name in columns:
            name = MEASURE + name
        columns[name] = values
    return History(columns, _with_whole_steps(evaluations), _with_whole_steps(metrics))


def _with_whole_steps(traces: Traces) -> Columns:
    return {"steps": traces["steps"].astype(np.int64), **{name: it for name, it in traces.items() if name != "steps"}}
