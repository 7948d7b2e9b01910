"""Reading within limits, writing by rename, manifests, and which process writes."""
