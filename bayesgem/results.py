"""What every result does alike with its nodes, its edges and its summary."""

import os
from typing import TYPE_CHECKING, Any, ClassVar

from bayesgem import graphs, storage

if TYPE_CHECKING:
    import networkx
    import pandas as pd

    from bayesgem.display import Summary


class Result:
    """The base of `GEMFit`, `DBNFit` and `DBNEnsemble`."""

    _kind: ClassVar[str]  # Its name in saved files.
    _picture: ClassVar[str]  # The function of `bayesgem.plots` that draws its graph.

    if TYPE_CHECKING:

        @property
        def _nodes(self) -> tuple[str, ...]: ...
        @property
        def edges(self) -> pd.DataFrame: ...
        def summary(self) -> Summary: ...

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the graph and return the axes. See `bayesgem.plots` for other pictures."""
        from bayesgem import plots

        return getattr(plots, self._picture)(self, ax=ax, **options)

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """The graph for networkx, with one edge per row of ``edges``."""
        return graphs.to_networkx(self._nodes, self.edges)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return graphs.to_dot(self._nodes, self.edges)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file for `bayesgem.load`. It includes the data that were fitted."""
        storage.write(path, storage.codec(self._kind).to_record(self))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
