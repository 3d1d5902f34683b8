"""The pages that tinyfeed writes, and their drawings."""
