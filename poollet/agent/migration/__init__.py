"""This host's part in MachineMigrations: it passes news between the API and the runtime."""
