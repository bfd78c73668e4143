"""The report. `findings` gathers plain data about a run, and `page` only renders that."""
