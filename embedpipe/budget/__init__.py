"""Spending a time budget: trials of ever costlier pipelines, of which the best so far is kept."""
