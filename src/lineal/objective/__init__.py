"""What is minimised: losses, links, penalties and the pass over the rows."""
