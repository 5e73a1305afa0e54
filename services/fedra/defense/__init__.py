"""The defense service: it judges each round's updates and each finished model."""
