import pytest

import bayesgem as bg
from tests.dbn.examples import MODES, catchment


@pytest.fixture(scope="session", params=MODES)
def mode(request):
    return MODES[request.param]


@pytest.fixture(scope="session")
def fit(mode):
    return bg.fit_dbn(catchment(), max_lag=2, **mode)


@pytest.fixture(scope="session")
def ensemble(fit):
    return fit.bootstrap(20)
