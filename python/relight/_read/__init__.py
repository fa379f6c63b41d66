"""Looking into a checkpoint, with no job."""
