"""The API's objects as types, and pure functions on them.

The CRDs and the manual's reference are generated from these types and their docstrings.
"""
