"""Measures, one per module. A measure computes the result tables of one grid cell."""

import pkgutil

# Also search the `studies/measures` directory of the user's project.
__path__ = pkgutil.extend_path(__path__, __name__)
