"""What all backtests share: the runner that sets policies side by side, and the one rule for concluding."""
