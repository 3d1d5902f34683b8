"""Learning from a pretrained model: `finetune`, `audit`, and the features that both stand on."""
