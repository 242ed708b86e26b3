"""All that knows of an earlier stored format. The rest of the package reads and writes today's alone.

models          Saved objects, which `saving` hands over when a file is from an earlier release
recalibrators   What the two recalibrators had learned
records         The records of forecasts that were open then, in a saved forecaster or in a ledger
tables          A ledger's tables
histories       What a ledger's older rows lack
"""
