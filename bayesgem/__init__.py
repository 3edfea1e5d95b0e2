"""Learn what drives what over time, and how sure one can be, from little data plus an expert's opinions."""

import lazy_loader

__version__ = "0.2.0"

# The public names are listed in __init__.pyi and load on first use, so that importing the package is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
