"""What is predicted from a sample, and how predictions are scored."""
