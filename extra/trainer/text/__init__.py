"""The modality of text: its windows, its score, its run and the text that it writes."""
