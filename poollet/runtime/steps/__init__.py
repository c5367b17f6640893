"""The interface between the loop and the features: a step, and all that it goes by."""
