"""The error and the warnings that bayesgem raises."""


class InputError(ValueError):
    """The data, a statement or an option cannot be used as given; the message says why and what to do."""


class DataWarning(UserWarning):
    """The data can be used, but something in them limits what the result means."""


class ConvergenceWarning(UserWarning):
    """A solver or sampler stopped short of its tolerance; the result carries a flag as well."""
