"""Fire seasons, which may span New Year."""

SEASON_DAYS = 60
"""Fires that start at most this many days apart are of one season, whatever their years."""
