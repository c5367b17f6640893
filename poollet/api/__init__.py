"""The API's objects as types, and pure functions on them. The CRDs are generated from these."""
