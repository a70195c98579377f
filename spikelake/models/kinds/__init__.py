"""The models that `fit` takes. Each file is one: it bears the model's name and defines `JOB`."""
