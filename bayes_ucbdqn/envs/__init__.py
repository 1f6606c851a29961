"""Any Gymnasium env or Atari game as one batched, resumable interface. Nothing here needs torch."""
