"""Puts each daemon together from its parts. Only here do agent, runtime and controller meet."""
