"""Training, saved models, area maps and backtests."""
