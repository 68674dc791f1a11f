"""The probes, one module for each thing that a deployment must get right."""
