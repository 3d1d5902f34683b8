"""The modality of images: their splits, preparation, feed and score, and the run that answers for them."""
