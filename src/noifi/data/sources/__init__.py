"""Dataset sources: one module per dataset, named after its key in params.yaml."""
