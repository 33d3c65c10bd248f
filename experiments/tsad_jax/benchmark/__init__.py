"""Measuring methods on labelled data: data sets, jobs, clusters, studies and their write-ups."""
