"""Estimators on arrays: bundle adjustment with intrinsics and covariance, and the winch log's clock."""
