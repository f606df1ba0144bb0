"""Data with named columns: pandas, Arrow, dicts of arrays and structured arrays.

pandas is never imported here, and PyArrow only for a caller who gives or asks for Arrow data.
"""
