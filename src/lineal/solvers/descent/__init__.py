"""Learning by small steps: gradient descent and the perceptron."""
