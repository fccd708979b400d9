"""The RBM's fused update, with its momentum."""
