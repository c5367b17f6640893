"""Long work with an ID and progress, which can be cancelled, and is resumed after a crash.

`runner` runs it. Each kind of it is a `Work` in a file of its own, such as `pulls`.
"""
