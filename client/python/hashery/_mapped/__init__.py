"""Frozen tables that are mapped into this process."""
