"""From data and options to a model and a `Plan`. The choices themselves come from the data's `Modality`."""
