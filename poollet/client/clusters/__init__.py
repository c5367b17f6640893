"""Kubernetes and Slurm clusters in guests, made from the recipes."""
