"""Reading within limits, writing by rename, and manifests."""
