"""An integer graph in, a program and packed weights out."""
