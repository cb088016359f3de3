"""The steps that methods are made of. Each function here runs one or a few stages of a run."""
