"""One routable road network from overhead imagery of any size."""

import lazy_loader

from tiledroads.version import VERSION

__version__ = VERSION

# The public names are listed in __init__.pyi. Each is imported when it is first used, so that
# --help and a refused option answer at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
