"""The cluster's controller, with a folder for each concern. `run` lists them."""
