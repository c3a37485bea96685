"""`hf://owner/name`: models from the Hugging Face Hub."""
