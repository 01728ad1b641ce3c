"""Language models, beside other runtimes."""
