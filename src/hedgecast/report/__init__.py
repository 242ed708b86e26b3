"""The report's plots, one function each. Each draws on `ax=`, by default the current axes, and returns them.

Those of an audit also take a mapping from names to audits, to draw several together.

>>> import hedgecast as hc
>>> from matplotlib.figure import Figure
>>> plot_reliability(hc.audit([0, 1, 1], [0.2, 0.6, 0.9]), ax=Figure().subplots()).get_xlabel()
'Forecast'
"""

import lazy_loader

# Matplotlib takes half a second to import, and a view needs it only for a page. The stub lists the names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
