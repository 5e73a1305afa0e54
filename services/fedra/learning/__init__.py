"""Models, training, metrics and the arithmetic of a round."""
