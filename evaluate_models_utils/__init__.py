"""Metrics, link and node evaluation, the oracle, audits and the attention diagnosis."""
