"""A model's outputs as classes, masks and boxes: in text, in pictures, or compiled into the bundle."""
