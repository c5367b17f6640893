"""Holds a namespace's Machines and Volumes to the CPUs, memory and storage of its quotas."""
