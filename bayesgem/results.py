"""What every result does alike with its nodes, its edges and its summary."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from bayesgem import graphs, storage

if TYPE_CHECKING:
    import networkx
    import pandas as pd
    from matplotlib.axes import Axes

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

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        focus: str | None = None,
        top: int | str | None = None,
        self_loops: bool | None = None,
        pos: Mapping[Any, Any] | None = None,
        edge_labels: bool | None = None,
    ) -> "Axes":
        """Draw the graph along its flow: its most credible pairs, and a count of those left out.

        Width shows an effect's size and colour its sign. See `bayesgem.plots` for other pictures.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure, as large as the graph needs.
        focus : str, optional
            Draw only the edges into and out of this label or variable.
        top : int or "all", optional
            Draw the first so many pairs of the ranking, faintly if they are not in the graph. "all" is the whole
            graph. At most 300 are drawn, and by default 22 to 60 of the graph's, by its number of nodes.
        self_loops : bool, optional
            By default they are drawn only if no pair has to be left out.
        pos : mapping, optional
            The (x, y) of each node, in the axes' coordinates. Axes that already hold something keep their limits.
        edge_labels : bool, optional
            Whether to write each edge's numbers on it; by default, for up to 16 edges.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> [name.get_text() for name in fit.plot(focus="D", edge_labels=False).texts]
        ['A', 'D']
        """
        from bayesgem import plots

        draw = getattr(plots, self._picture)
        return draw(self, ax, focus=focus, top=top, self_loops=self_loops, pos=pos, edge_labels=edge_labels)

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """The graph for networkx.

        Returns
        -------
        MultiDiGraph
            One edge per row of ``edges``, with the other columns as its attributes.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> list(bg.fit_gem(log, parents={"D": {"A": 15}}).to_networkx().edges(data="window"))
        [('A', 'D', 15.0)]
        """
        return graphs.to_networkx(self._nodes, self.edges)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language.

        Returns
        -------
        str

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> '"A" -> "D"' in bg.fit_gem(log, parents={"D": {"A": 15}}).to_dot()
        True
        """
        return graphs.to_dot(self._nodes, self.edges)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file for `bayesgem.load`. It includes the data that were fitted.

        Parameters
        ----------
        path : str or Path
            An earlier file there stays whole until the new one is complete.

        Returns
        -------
        None

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> bg.fit_gem(log, parents={"D": {"A": 15}}).save("fit.nc")
        >>> bg.load("fit.nc").log.n_streams
        3
        """
        storage.write(path, storage.codec(self._kind).to_record(self))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
