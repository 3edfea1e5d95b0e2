from . import plots, simulate
from .dbn.ensemble import DBNEnsemble
from .dbn.fit import DBNFit
from .dbn.learn import fit_dbn
from .dbn.series.reading import read_series
from .dbn.series.series import Series
from .errors import ConvergenceWarning, DataWarning, InputError
from .gem.fit import GEMFit
from .gem.learn import fit_gem
from .gem.log.event_log import EventLog
from .gem.log.reading import read_events
from .gem.model.priors import GammaPrior, PoissonPrior
from .gem.weights import choose_weight
from .graphs import compare
from .knowledge import (
    Depends,
    Exogenous,
    Forbid,
    Independent,
    Inequality,
    LessLikely,
    MoreLikely,
    Require,
    read_knowledge,
)
from .storage import load

__version__: str

__all__ = [
    "ConvergenceWarning",
    "DBNEnsemble",
    "DBNFit",
    "DataWarning",
    "Depends",
    "EventLog",
    "Exogenous",
    "Forbid",
    "GEMFit",
    "GammaPrior",
    "Independent",
    "Inequality",
    "InputError",
    "LessLikely",
    "MoreLikely",
    "PoissonPrior",
    "Require",
    "Series",
    "choose_weight",
    "compare",
    "fit_dbn",
    "fit_gem",
    "load",
    "plots",
    "read_events",
    "read_knowledge",
    "read_series",
    "simulate",
]
