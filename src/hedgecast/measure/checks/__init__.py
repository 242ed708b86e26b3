"""The ways in which an audit looks for a fault. To add one, write a module like these, and list its `CHECK` here."""

from hedgecast.measure.checks import groups, slices, times, whole

# The first is of the whole log, and keeps most of the risk of a false alarm. The others that apply divide the rest.
CHECKS = (whole.CHECK, groups.CHECK, times.CHECK, slices.CHECK)
