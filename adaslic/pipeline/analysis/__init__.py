"""What users do next with supervoxels: measure, connect, paint, look at and score them."""
