"""Kubernetes manifests, built as data."""
