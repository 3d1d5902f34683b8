"""Learning from a pretrained model: its features, the linear probe on them, full fine-tuning and the audit."""
