"""Reading the numbers, amounts, dates and times that cells spell, and spelling them again."""
