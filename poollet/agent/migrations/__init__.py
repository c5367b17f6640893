"""This host's part in MachineMigrations: it passes status between the API and the runtime."""
