"""Opening the models that other libraries have saved."""
