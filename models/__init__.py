"""One file per model, named as the model is. Importing a file registers its model."""
