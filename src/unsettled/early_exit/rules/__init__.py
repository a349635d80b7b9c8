"""Stopping rules: causal functions of the probes so far, shared by replay and live serving."""
