"""Models and data in, an integer graph out."""
