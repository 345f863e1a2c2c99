"""Ops that own blocks or reach outside the graph. Every module here is imported, so that its ops register."""
