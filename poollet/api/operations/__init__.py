"""Work that has steps, as objects or annotations. A daemon finishes it, or undoes it."""
