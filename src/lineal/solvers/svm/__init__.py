"""The hinge loss, solved to a duality gap."""
