"""Reading from the Hugging Face Hub: its ids, its errors, and the files of a commit."""
