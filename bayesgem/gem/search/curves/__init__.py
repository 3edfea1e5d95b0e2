"""The search for curves: triggers, factors and sequels."""
