"""Maps, embeddings and the fitted models. They need NumPy alone, so that serving is light."""
